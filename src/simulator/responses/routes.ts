/** The API's routes, under any prefix, and the responses that it keeps. */
import type { Fields } from "../json.ts";
import { hasKey, Refusal } from "../model-api.ts";
import type { Received, Reply } from "../reply.ts";
import { type BeforeEvent, ResponseJob, type SimulatedResponse } from "./job.ts";
import { readCreate } from "./request.ts";
import { ANSWER } from "./script.ts";
import { checkStatelessInput } from "./stateless-rules.ts";
import { stream } from "./stream.ts";
import type { ResolvedSwitches, ResponseFault } from "./switches.ts";

const OTHER_APIS: Record<string, Fields> = {
  "POST /chat/completions": {
    id: "chatcmpl-1",
    object: "chat.completion",
    created: 1,
    model: "agent",
    choices: [{ index: 0, message: { role: "assistant", content: ANSWER }, finish_reason: "stop" }],
  },
  "POST /embeddings": { object: "list", data: [{ object: "embedding", index: 0, embedding: [0.5, 0.25] }] },
  "GET /files": { object: "list", data: [], has_more: false },
};

const ROUTE = /\/(responses(?:\/([^/]+)(?:\/cancel)?)?|invocations|chat\/completions|embeddings|files)$/;

export class Routes {
  /** One for each create that was accepted. */
  readonly responses: SimulatedResponse[] = [];
  private readonly stored = new Map<string, ResponseJob>();

  constructor(
    private readonly switches: ResolvedSwitches,
    private readonly beforeEvent?: BeforeEvent,
  ) {}

  serve({ method, path, headers, body }: Received, reply: Reply, fault: ResponseFault): Promise<void> {
    const { flavour } = this.switches;
    const { pathname, searchParams: query } = new URL(`http://upstream${path}`);
    if (!hasKey(headers, "api-key")) {
      throw new Refusal(401, "No API key was given.", null, "invalid_api_key");
    }
    if (flavour === "foundry" && !query.get("api-version")) {
      throw new Refusal(400, "The query needs an api-version.", "api-version", "missing_api_version");
    }
    const [, route = "", id = ""] = ROUTE.exec(pathname) ?? [];
    const asked = `${method} /${id ? route.replace(`/${id}`, "/{id}") : route}`;
    if (asked === "POST /responses" || (asked === "POST /invocations" && flavour === "agent-server")) {
      return this.create(body, reply, fault);
    }
    if (asked === "GET /responses/{id}") {
      const job = this.find(id);
      this.checkIncludes(query);
      return query.get("stream") === "true" ? this.streamAgain(job, query, reply) : reply.json(job.poll());
    }
    if (asked === "POST /responses/{id}/cancel") return this.cancel(id, reply);
    if (asked === "DELETE /responses/{id}") {
      this.find(id).cancel();
      this.stored.delete(id);
      return reply.json({ id, object: "response.deleted", deleted: true });
    }
    const other = OTHER_APIS[asked];
    if (!other) throw new Refusal(404, `There is no route for ${method} ${pathname}.`, null, "unknown_url");
    return reply.json(other);
  }

  stop(): void {
    for (const job of this.stored.values()) job.cancel();
  }

  private async create(body: unknown, reply: Reply, fault: ResponseFault): Promise<void> {
    const { switches } = this;
    const request = readCreate(body);
    request.background &&= switches.hasDatabase && !switches.ignoresBackground;
    if (request.background && switches.refusesBackground) {
      throw new Refusal(400, "This server does not support `background`.", "background");
    }
    if (request.background && !request.store) {
      throw new Refusal(400, "A background response must be stored.", "store");
    }
    if (request.previous !== undefined && (switches.zeroRetention || !this.stored.has(request.previous))) {
      const message = `There is no previous response '${request.previous}'.`;
      throw new Refusal(400, message, "previous_response_id", "previous_response_not_found");
    }
    if (!request.store) checkStatelessInput(request.input);
    const job = new ResponseJob(request, switches, fault, this.beforeEvent);
    this.responses.push(job.state);
    // With zero retention, a background response is still kept for a while, so that it can be polled.
    const keeps = switches.zeroRetention ? request.background : request.store;
    if (keeps && switches.hasDatabase && !switches.ignoresBackground) this.stored.set(job.state.id, job);
    if (!request.background) reply.onClose(() => job.cancel());
    const accepted = job.poll();
    const running = job.run();
    if (request.stream) return stream(job, 0, reply, switches);
    if (request.background) return reply.json(accepted);
    await running;
    await reply.json(job.poll());
  }

  private checkIncludes(query: URLSearchParams): void {
    const includes = [...query.getAll("include"), ...query.getAll("include[]")];
    if (this.switches.refusesEncryptedRetrieval && includes.includes("reasoning.encrypted_content")) {
      throw new Refusal(400, "Encrypted content cannot be requested for persisted responses.", "include");
    }
  }

  private streamAgain(job: ResponseJob, query: URLSearchParams, reply: Reply): Promise<void> {
    const { flavour, streamsAgainFor, refusesNegativeCursor, includesEventZero } = this.switches;
    const param = flavour === "foundry" ? "stream" : null;
    const cursor = query.get("starting_after");
    const after = Number(cursor ?? -1);
    if (!Number.isInteger(after)) throw new Refusal(400, "The cursor must be an integer.", "starting_after");
    if (cursor !== null && after < 0 && refusesNegativeCursor) {
      throw new Refusal(422, "The cursor must be 0 or more.", "starting_after");
    }
    if (!job.request.background || !job.request.stream) {
      throw new Refusal(400, "Only a response made with background and stream can be streamed again.", param);
    }
    if (Date.now() - job.createdAt >= streamsAgainFor) {
      throw new Refusal(400, "This response is too old to be streamed again.", param);
    }
    return stream(job, after === 0 && includesEventZero ? 0 : Math.max(after + 1, 0), reply, this.switches);
  }

  private cancel(id: string, reply: Reply): Promise<void> {
    if (this.switches.refusesCancel) throw new Refusal(501, "Cancelling is not implemented.");
    const job = this.find(id);
    if (!job.request.background) throw new Refusal(400, "Only a background response can be cancelled.");
    job.cancel();
    return reply.json(job.poll());
  }

  private find(id: string): ResponseJob {
    const job = this.stored.get(id);
    if (!job || Date.now() - job.createdAt < this.switches.notFoundFor)
      throw new Refusal(404, `There is no response '${id}'.`);
    return job;
  }
}
