"""Launches one kernel of a module on 64 words, and prints the driver's status and the words.

Usage: launch_one.py LIBCUDA MODULE KERNEL COOPERATIVE_BLOCKS
"""

import ctypes as c
import json
import struct
import sys
from pathlib import Path

WORDS = 64


def main(library: str, image: str, kernel: str, cooperative_blocks: str) -> None:
    cuda = c.CDLL(library)
    context, stream, module, out = (c.c_void_p() for _ in range(4))
    count, name, size = c.c_uint(), c.c_char_p(), c.c_size_t(4 * WORDS)
    cuda.cuInit(0)
    cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0)
    cuda.cuCtxSetCurrent(context)
    cuda.cuStreamCreate(c.byref(stream), 0)
    cuda.cuModuleLoadData(c.byref(module), Path(image).read_bytes())
    cuda.cuModuleGetFunctionCount(c.byref(count), module)
    functions, by_name = (c.c_void_p * count.value)(), {}
    cuda.cuModuleEnumerateFunctions(functions, count, module)
    for function in map(c.c_void_p, functions):
        cuda.cuFuncGetName(c.byref(name), function)
        by_name[name.value] = function

    blocks = int(cooperative_blocks)
    cooperative = (c.c_int * 18)(2, 0, blocks > 0)
    shape = (max(blocks, 1), 1, 1, WORDS, 1, 1, size.value)
    config = struct.pack("7IPPI", *shape, stream.value, c.addressof(cooperative), 1)
    cuda.cuMemAllocAsync(c.byref(out), size, stream)
    cuda.cuLaunchKernelEx(config, by_name[kernel.encode()], c.byref(c.pointer(out)), None)
    words = (c.c_uint * WORDS)()
    status = cuda.cuMemcpyDtoHAsync_v2(words, out, size, stream)
    print(json.dumps({"status": status, "words": list(words)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
