// For tsc alone: the server's replies, and the arguments of the page's helpers.

type Pair = { condition: string; object: string };
type Kind = keyof Pair;
/** Seconds. A null stands for the file's own start or end. */
type Span = { start: number | null; end: number | null };
/** `key` tells the server whether `row` is still the row that it was. */
type Place = Span & { row: number; key: string };
type Named = { path: string; name: string };
type Media = Place & Named & { kind: string; columns: Record<string, string> };
type Hit = Media & {
  score?: number;
  probability?: number | null;
  relevant?: boolean | null;
  suggestion: Pair | null;
};
type Mark = Place & { relevant: boolean | null };
type VideoFile = Media & { clips: (Place & Named)[]; seconds?: number | null };
type Prediction = Pair & { score: number; seen: boolean };

/** Its `version` is empty if it has no words, and its `row` is null if the cache lacks it. */
type Label = Pair &
  Span &
  Named & {
    row: number | null;
    key: string;
    id: string;
    version: string;
    split: string;
    labelled_at: string;
    fault?: string | null;
    now?: Pair | null;
  };
type Step = { before: Label; after: Label };
type Saved = { name: string | null; steps: Step[] };
type LabelGroup = { total: number; labels: Label[] };
type Listing = Record<"own" | "typed" | "faulty", LabelGroup> & {
  lost: LabelGroup & { ids: string[] };
  train: number;
  marks: number;
  commands: string[];
};

type ReadWord = { word: string; new: boolean; spelling?: string; nearest: string[] };
type Found = {
  hits: Hit[];
  reading: (Partial<Record<Kind, ReadWord>> & { ignored?: string; is_whole?: boolean }) | null;
  example?: Media;
  total?: number;
  right: number;
  wrong: number;
  expected?: number | null;
};

type Model = { id: string; name: string; head?: string; run?: string };
type ServerState = {
  name: string;
  version: string;
  timeline: boolean;
  aligned: boolean;
  takes_pictures: boolean;
  clips: number;
  models: Model[];
  training: boolean;
  run_problem: string;
  run_is_behind: boolean;
  lost_marks: number;
  job: { state: string; line: string; share: number | null; warnings: string[] } | null;
  labels: { file: string; version: string; count?: number; lost?: number; problem?: string };
};
type Words = Record<Kind | "examples" | "columns", string[]>;

type Value = string | number | boolean | null | undefined;
type Changes = Record<string, Value | Value[]>;
type Action = (() => unknown) | undefined;
type View = {
  show(): unknown;
  hide(): void;
  refreshLabels(): unknown;
  action(key: string, event: KeyboardEvent): Action;
};

type Child = Node | string | number | boolean | null | undefined | Child[];
type Tagged<Name> = Name extends `${infer Tag}.${string}`
  ? Tagged<Tag>
  : Name extends keyof HTMLElementTagNameMap
    ? HTMLElementTagNameMap[Name]
    : HTMLDivElement;
type Properties<E> = Partial<Omit<E, "style">> & {
  style?: Partial<CSSStyleDeclaration>;
  [attribute: `${string}-${string}`]: Value;
};
