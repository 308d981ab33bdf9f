// Tells Node from a browser. Node's modules are asked for at run time, so no bundler ever sees them.

/** Node's `process`, or nothing in a browser, whatever a bundler has put there in its place. */
export function node(): NodeJS.Process | undefined {
  const { process } = globalThis as { process?: Partial<NodeJS.Process> };
  return process?.getBuiltinModule && !("document" in globalThis) ? globalThis.process : undefined;
}

/** The words of whatever was thrown. */
export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
