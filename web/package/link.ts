// As much of a link as is needed before the WebAssembly module, which has the last word on it.

import { PitchinError } from "./errors.js";

/** The broker's address, which ends in a slash and is safe to show, and the part after the `#`. */
export function splitLink(link: string): { url: string; secret: string } {
  const url = URL.canParse(link) ? new URL(link) : undefined;
  if (url?.protocol !== "http:" && url?.protocol !== "https:") {
    throw new PitchinError("input", "a link starts with http:// or https://");
  }
  if (!url.hash) {
    throw new PitchinError("input", "the link has no token; copy all of it, with the part after the #");
  }
  return { url: `${url.origin}${url.pathname.replace(/\/*$/, "/")}`, secret: url.hash.slice(1) };
}

/** Whether the link names the one certificate to accept. */
export function isPinned(link: string): boolean {
  return splitLink(link).secret.includes(".");
}
