"""Runs a WASI command in wasmtime as it comes: plain_wasmtime.py MODULE ARGUMENT...

The program's output is followed by the seconds that it took to compile and to run.
"""

import sys
import time

import wasmtime

start = time.perf_counter()
engine = wasmtime.Engine()
module = wasmtime.Module.from_file(engine, sys.argv[1])
wasi = wasmtime.WasiConfig()
wasi.argv = sys.argv[1:]
wasi.inherit_stdout()
store = wasmtime.Store(engine)
store.set_wasi(wasi)
linker = wasmtime.Linker(engine)
linker.define_wasi()
linker.instantiate(store, module).exports(store)["_start"](store)
print(time.perf_counter() - start)
