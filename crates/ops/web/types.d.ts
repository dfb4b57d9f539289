// The server's JSON, for tsc alone.

interface Fault { code: string; message: string; remedy: string | null }

interface Group {
  group: string; kind: "capture" | "sink" | "unknown"; stream: string; input_stream: string | null; database: string;
  state: string; detail: string | null; warnings: string[]; error: Fault | null; unreached: string | null;
  lag_seconds: number | null; is_lagging: boolean; changes: number; changes_per_second: number | null; skipped: number;
  workers: { name: string; state: string; detail: string | null; tables: string[] }[]; most_workers: number;
  process: { pid: number; started_ms: number } | null; can_start: boolean; can_stop: boolean;
  store: string | null; is_stream_unreached: boolean; doubt: "differs" | "discarded" | null;
  loads: Load[]; tables: Table[]; skippable_csn: string | null; job: Job | null;
}

interface Job {
  name: "replay" | "load" | "verify"; started_ms: number; is_running: boolean; message: string | null;
  error: Fault | null;
}

interface Load {
  table: string; rows: number; estimated_rows: number | null; rows_per_second: number; seconds_left: number | null;
}

type Counter = "loaded_rows" | "inserts" | "updates" | "deletes" | "truncates" | "skipped" | "collisions"
  | "conflicts" | "discards" | "exceptions";

interface Table extends Record<Counter, number> {
  source: string; target: string | null; state: string; owner: string | null; detail: string | null;
  error: Fault | null;
}

interface Overview { version: string; server: string; host: string; now_ms: number; groups: Group[] }

interface Series { group: string; stream: string; points: [number, number | null, number | null][] }

interface Discards {
  file: string; waiting: number; settled: number; from: number;
  discards: {
    table: string; target: string; op: string; position: string; committed_ms: number; code: string; error: string;
  }[];
}

interface Comparison {
  source: string; target: string; source_rows: number; target_rows: number; in_flight: number; unknown?: number; missing: number;
  extra: number; different: number; unlisted: number; repaired: number; skipped: string | null; error: string | null;
  differences: { kind: string; key: unknown; columns: string[] }[];
}

interface Verification { finished_ms: number | null; equal: boolean | null; tables: Comparison[] }

/** What came of a request: one of the two, or neither while it is under way. */
interface Answer<T> { value?: T; fault?: Fault }

/** What an operator wants of a group. Its name is the API's route. */
interface Deed { name: "start" | "stop" | "skip" | Job["name"]; csn?: string; table?: string }

/** Where a deed has got to. A fault holds for as long as the group is in `state`. */
interface Action { step?: "confirm" | "send"; deed?: Deed; fault?: Fault; state?: string }

type Tone = "good" | "busy" | "warn" | "bad" | "idle";
type Child = Node | string | null | undefined | false;
