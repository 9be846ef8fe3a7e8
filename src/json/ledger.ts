/**
 * The part of a run's state that outlives its driver.
 *
 * The core keeps that state in a ledger and never thinks about saving. `takeChanges` yields what
 * changed since the last call, and applying every such batch in order rebuilds the ledger. Storage
 * therefore grows with the run's length, where whole snapshots would grow with its square.
 */

type Key = string | number;

export interface Changes {
  /** Small objects, saved whole in every batch: the newest batch alone tells how a run stands. */
  records: Record<string, object>;
  /** `[table, key, value]`; a row without a value was deleted. */
  rows: [string, Key, unknown?][];
  /** `[key, text]` appended to a text; one without text was deleted. */
  texts: [string, string?][];
}

/** A map that remembers which keys were written. A value changed in place must be `set` again. */
export class Table<K extends Key, V> extends Map<K, V> {
  readonly written = new Set<K>();

  override set(key: K, value: V): this {
    this.written.add(key);
    return super.set(key, value);
  }

  override delete(key: K): boolean {
    if (this.has(key)) this.written.add(key);
    return super.delete(key);
  }

  override clear(): void {
    for (const key of this.keys()) this.delete(key);
  }
}

const LOOSE_PIECES = 64;

/** A text that only grows. The unsaved end is kept apart, so saving never copies the whole. */
export class GrowingText {
  saved = "";
  private unsaved: string[] = [];
  private joined = 0;

  constructor(
    readonly key: string,
    private readonly grown: Set<GrowingText>,
  ) {}

  get whole(): string {
    return this.saved + this.unsaved.join("");
  }

  append(text: string): void {
    if (text === "") return;
    const { unsaved } = this;
    if (unsaved.push(text) === 1) this.grown.add(this);
    // A piece is often a slice that keeps a whole read alive, so they are not left lying for long.
    if (unsaved.length - this.joined > LOOSE_PIECES) {
      this.joined = unsaved.push(unsaved.splice(this.joined).join(""));
    }
  }

  takeUnsaved(): string {
    const text = this.unsaved.join("");
    this.saved += text;
    this.unsaved = [];
    this.joined = 0;
    return text;
  }
}

export class Ledger {
  private readonly records: Record<string, object> = {};
  private readonly tables = new Map<string, Table<Key, unknown>>();
  private readonly texts = new Map<string, GrowingText>();
  private readonly grown = new Set<GrowingText>();
  private droppedTexts: string[] = [];

  record<T extends object>(name: string, initial: T): T {
    this.records[name] ??= initial;
    return this.records[name] as T;
  }

  table<K extends Key, V>(name: string): Table<K, V> {
    if (!this.tables.has(name)) this.tables.set(name, new Table());
    return this.tables.get(name) as Table<K, V>;
  }

  text(key: string): GrowingText {
    const text = this.texts.get(key) ?? new GrowingText(key, this.grown);
    this.texts.set(key, text);
    return text;
  }

  dropText(key: string): void {
    const text = this.texts.get(key);
    if (text?.saved) this.droppedTexts.push(key);
    if (text) this.grown.delete(text);
    this.texts.delete(key);
  }

  /** The result shares objects with the ledger: serialise it before the run moves on. */
  takeChanges(): Changes {
    const changes: Changes = {
      records: this.records,
      rows: [],
      texts: this.droppedTexts.map((key) => [key]),
    };
    this.droppedTexts = [];
    for (const [name, table] of this.tables) {
      if (table.written.size === 0) continue;
      for (const key of table.written) {
        changes.rows.push(table.has(key) ? [name, key, table.get(key)] : [name, key]);
      }
      table.written.clear();
    }
    for (const text of this.grown) changes.texts.push([text.key, text.takeUnsaved()]);
    this.grown.clear();
    return changes;
  }

  /** Apply every saved batch before handing the ledger to the objects that read it. */
  apply(changes: Changes): void {
    Object.assign(this.records, changes.records);
    for (const [name, key, value] of changes.rows) {
      const table = this.table(name);
      if (value === undefined) table.delete(key);
      else table.set(key, value);
      table.written.clear();
    }
    for (const [key, appended] of changes.texts) {
      if (appended === undefined) this.texts.delete(key);
      else this.text(key).saved += appended;
    }
  }
}
