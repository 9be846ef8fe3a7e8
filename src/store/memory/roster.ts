import { Hints } from "../hints.ts";
import type { Presence, Renewal, ReplicaNote, Roster } from "../store.ts";

interface Row {
  leaseEnd: number;
  runs: Set<string>;
  pokes: Set<string>;
  note?: ReplicaNote;
}

export class MemoryRoster implements Roster {
  private readonly rows = new Map<string, Row>();
  private readonly hints = new Hints();

  async renew(replica: string, lease: number, note?: ReplicaNote): Promise<Renewal> {
    const now = Date.now();
    const row = this.row(replica);
    const unbroken = row.leaseEnd > now;
    const pokes = [...row.pokes];
    row.pokes.clear();
    row.note = note;
    row.leaseEnd = Math.max(now + lease, row.leaseEnd + 1);
    const lapsed = [...this.rows].flatMap(([other, { leaseEnd }]) => (leaseEnd <= now ? other : []));
    const timesLeft = [...this.rows.values()].map(({ leaseEnd }) => leaseEnd - now);
    const nextLapse = Math.min(...timesLeft.filter((left) => left > 0));
    return { unbroken, pokes, listed: row.runs.size, lapsed, nextLapse };
  }

  async resign(replica: string): Promise<void> {
    this.row(replica).leaseEnd = 0;
  }

  async leaseEnd(replica: string): Promise<number | undefined> {
    const end = this.rows.get(replica)?.leaseEnd ?? 0;
    return end > Date.now() ? end : undefined;
  }

  async replicas(): Promise<string[]> {
    return [...this.rows.keys()];
  }

  async forget(replica: string): Promise<void> {
    const row = this.rows.get(replica);
    if (row?.runs.size === 0 && row.leaseEnd <= Date.now()) this.rows.delete(replica);
  }

  async enlist(replica: string, ids: string[]): Promise<void> {
    for (const id of ids) this.row(replica).runs.add(id);
  }

  has(replica: string, id: string): boolean {
    return this.rows.get(replica)?.runs.has(id) ?? false;
  }

  async delist(replica: string, id: string): Promise<void> {
    this.rows.get(replica)?.runs.delete(id);
  }

  async runsOf(replica: string): Promise<string[]> {
    return [...(this.rows.get(replica)?.runs ?? [])];
  }

  async presence(replica: string): Promise<Presence> {
    const row = this.rows.get(replica);
    return {
      ...row?.note,
      listed: row?.runs.size ?? 0,
      leaseLeft: row?.leaseEnd ? row.leaseEnd - Date.now() : undefined,
    };
  }

  async poke(replica: string, id: string): Promise<void> {
    this.rows.get(replica)?.pokes.add(id);
    this.hints.notify(replica, id);
  }

  listen(replica: string, onPoke: (id: string) => void): () => void {
    return this.hints.listen(replica, onPoke);
  }

  private row(replica: string): Row {
    const row = this.rows.get(replica) ?? { leaseEnd: 0, runs: new Set(), pokes: new Set() };
    this.rows.set(replica, row);
    return row;
  }
}
