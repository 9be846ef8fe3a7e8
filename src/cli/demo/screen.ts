/** The demos' client, and how it shows a stream in the terminal. */
import { styleText } from "node:util";
import { asObject, asString, type JsonObject, parseObject } from "../../core/json/value.ts";
import { ITEM_DONE, TEXT_DELTA } from "../../protocols/responses-format/events.ts";
import { eventsIn } from "../events.ts";

type Colour = "bold" | "dim" | "green" | "red" | "yellow";

function paint(colour: Colour, text: string): string {
  return process.stdout.isTTY && process.stdout.hasColors() ? styleText(colour, text) : text;
}

export function heading(text: string): void {
  console.log(`\n${paint("bold", text)}`);
}

export function remark(colour: Colour, text: string): void {
  console.log(paint(colour, `  ${text}`));
}

export function post(url: string, body: object, headers: Record<string, string> = {}): Promise<Response> {
  return fetch(url, {
    method: "POST",
    headers: { "content-type": "application/json", ...headers },
    body: JSON.stringify(body),
  });
}

export function askSupervisor(url: string, content: string, conversation?: string): Promise<Response> {
  const body = { input: [{ role: "user", content }], conversation, stream: true };
  return post(`${url}/serving-endpoints/supervisor/invocations`, body);
}

/** Fetches the stored response of the run that `reply` streamed. */
export async function retrieve(gateway: string, reply: Response): Promise<JsonObject> {
  const id = reply.headers.get("x-throughline-response-id");
  return parseObject(await (await fetch(`${gateway}/v1/responses/${id}`)).text()) ?? {};
}

/** Prints a stream as it arrives. */
export class Screen {
  private midLine = false;

  async show(response: Response, onEvent?: (event: JsonObject) => void): Promise<void> {
    try {
      for await (const event of eventsIn(response.body)) {
        this.print(event);
        onEvent?.(event);
      }
    } finally {
      this.endLine();
    }
  }

  say(words: string): void {
    process.stdout.write(this.midLine ? words : `  ${words}`);
    this.midLine = true;
  }

  endLine(): void {
    if (this.midLine) console.log();
    this.midLine = false;
  }

  private print(event: JsonObject): void {
    const delta = event.type === TEXT_DELTA && asString(event.delta)?.replaceAll("\n", "");
    if (delta) this.say(delta);
    const item = event.type === ITEM_DONE ? asObject(event.item) : undefined;
    if (!item) return;
    this.endLine();
    if (item.type === "function_call") remark("dim", `  calls ${item.name}`);
  }
}
