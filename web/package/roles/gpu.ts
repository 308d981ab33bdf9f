// Tells apart the reasons for which there may be no GPU.

import { node } from "../platform.js";

/** Why there is no GPU to use. A software adapter would only take time from any `cores`. */
export async function gpuObstacle(cores: number): Promise<string | undefined> {
  if (node()) return "Node has no WebGPU; `pitchin work` can use this machine's GPU";
  // Browsers hide WebGPU from insecure pages, so this must be asked first.
  if (!isSecureContext) {
    return "this page is insecure, so the browser keeps its GPU from it; ask for an https:// link";
  }
  if (!("gpu" in navigator)) return "this browser has no WebGPU; update it, or try another one";
  const remedy = "turn on graphics acceleration in its settings, or update your graphics driver";
  const adapter = await navigator.gpu.requestAdapter();
  if (!adapter) return `this browser has WebGPU but offers no GPU adapter; ${remedy}`;
  if (cores > 0 && adapter.info.isFallbackAdapter) {
    return `this browser only imitates a GPU in software; ${remedy}`;
  }
  return undefined;
}
