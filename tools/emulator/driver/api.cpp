// The calls of the CUDA driver API that src/device makes. Streams are synchronous: work is done
// when the call that enqueues it returns, unless the stream is capturing a graph.
#include <algorithm>
#include <atomic>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <mutex>
#include <utility>

#include "driver.h"

namespace emulator {

long setting(const std::string& name, long otherwise) {
  const char* text = getenv(("RESIDUUM_EMULATOR_" + name).c_str());
  return text ? atol(text) : otherwise;
}

namespace {

const unsigned MULTIPROCESSORS = setting("SMS", 4);

using Step = std::function<Status()>;
using Graph = std::vector<Step>;

struct Stream {
  Graph* capture = nullptr;
  bool invalidated = false;
};

struct LaunchAttribute {
  enum { COOPERATIVE = 2 };
  int id, padding, value[16];
};

struct LaunchConfig {
  Dim grid, block;
  unsigned shared_bytes;
  Stream* stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

std::atomic<Status> sticky{SUCCESS};
thread_local bool has_context;
// Stands for the objects that need no state: the context, the pool and events.
char token;

Status state() { return has_context ? sticky.load() : INVALID_CONTEXT; }

template <class T, class Value>
Status give(T* out, Value value) {
  *out = value;
  return SUCCESS;
}

Status enqueue(Stream* stream, Step step) {
  if (state()) return state();
  if (!stream->capture) return step();
  stream->capture->push_back(std::move(step));
  return SUCCESS;
}

// For what a graph cannot, or must not, hold.
Status uncaptured(Stream* stream, const char* what, Step step = [] { return SUCCESS; }) {
  if (!stream->capture) return enqueue(stream, step);
  stream->invalidated = true;
  return refuse(STREAM_CAPTURE_UNSUPPORTED, "%s while a graph is being captured", what);
}

Status copy(char* to, const char* from, size_t bytes, const char* on_device) {
  Status status = check_range(on_device, bytes);
  if (!status) memcpy(to, from, bytes);
  return status;
}

unsigned resident_blocks(const Function& function, unsigned threads, size_t shared_bytes) {
  if (threads > function.kernel->most_threads) return 0;
  size_t by_threads = THREADS_PER_MULTIPROCESSOR / round_up(threads, LANES);
  size_t by_memory = (SHARED_BYTES_PER_BLOCK + 1024) / (shared_bytes + 1024);
  return std::min({by_threads, by_memory, size_t(BLOCKS_PER_MULTIPROCESSOR)});
}

Status check_limits(const Launch& launch) {
  const Kernel& kernel = *launch.function->kernel;
  auto [x, y, z] = launch.grid;
  if (!x || !y || !z || x >> 31 || y >> 16 || z >> 16) {
    return refuse(INVALID_VALUE, "%s: a grid of %u x %u x %u", kernel.name, x, y, z);
  }
  if (!launch.threads || launch.threads > kernel.most_threads) {
    return refuse(INVALID_VALUE, "%s: %u threads a block", kernel.name, launch.threads);
  }
  if (launch.shared_bytes > launch.function->most_dynamic_shared) {
    return refuse(INVALID_VALUE, "%s: %zu shared bytes", kernel.name, launch.shared_bytes);
  }
  unsigned room = resident_blocks(*launch.function, launch.threads, launch.shared_bytes);
  if (launch.cooperative && size_t(x) * y * z > room * MULTIPROCESSORS) {
    return refuse(COOPERATIVE_LAUNCH_TOO_LARGE, "%s: only %u blocks are resident at once",
                  kernel.name, room * MULTIPROCESSORS);
  }
  return SUCCESS;
}

}  // namespace

Status refuse(Status status, const char* format, ...) {
  char text[2048];
  va_list values;
  va_start(values, format);
  vsnprintf(text, sizeof text, format, values);
  va_end(values);
  fprintf(stderr, "emulator: %s\n", text);
  if (status >= ILLEGAL_ADDRESS && status <= LAUNCH_FAILED) sticky = status;
  return status;
}

#define API extern "C" __attribute__((visibility("default"))) Status

API cuInit(unsigned) {
  static std::once_flag once;
  std::call_once(once, catch_kernel_faults);
  return SUCCESS;
}

API cuDriverGetVersion(int* version) { return give(version, 12040); }
API cuDeviceGetCount(int* count) { return give(count, 1); }
API cuDeviceGet(int* device, int ordinal) { return ordinal ? INVALID_VALUE : give(device, 0); }
API cuDevicePrimaryCtxRetain(void** context, int) { return give(context, &token); }
API cuCtxSetCurrent(void* context) { return give(&has_context, context != nullptr); }

API cuDeviceGetName(char* name, int room, int) {
  snprintf(name, room, "CUDA emulator");
  return SUCCESS;
}

API cuDeviceGetAttribute(int* value, int attribute, int) {
  enum { MULTIPROCESSOR_COUNT = 16, L2_BYTES = 38, MAJOR = 75, MINOR = 76, SHARED_OPTIN = 97 };
  switch (attribute) {
    case MULTIPROCESSOR_COUNT:
      return give(value, MULTIPROCESSORS);
    case L2_BYTES:
      return give(value, 1 << 20);
    case MAJOR:
      return give(value, 8);
    case MINOR:
      return give(value, 0);
    case SHARED_OPTIN:
      return give(value, SHARED_BYTES_PER_BLOCK);
  }
  return refuse(NOT_SUPPORTED, "device attribute %d is not emulated", attribute);
}

API cuDeviceGetDefaultMemPool(void** pool, int) { return give(pool, &token); }
API cuMemPoolSetAttribute(void*, int, void*) { return state(); }
API cuMemPoolTrimTo(void*, size_t) { return state(); }

API cuMemGetInfo_v2(size_t* free, size_t* total) {
  *free = free_bytes();
  *total = MEMORY_BYTES;
  return state();
}

API cuMemAllocAsync(char** address, size_t bytes, Stream* stream) {
  return uncaptured(stream, "an allocation", [=] { return allocate(address, bytes); });
}

API cuMemFreeAsync(char* address, Stream* stream) {
  return uncaptured(stream, "a free", [=] { return release(address); });
}

API cuMemHostAlloc(void** address, size_t bytes, unsigned) {
  return posix_memalign(address, PAGE, bytes) ? OUT_OF_MEMORY : state();
}

API cuMemFreeHost(void* address) {
  free(address);
  return state();
}

API cuMemcpyHtoDAsync_v2(char* to, const char* from, size_t bytes, Stream* stream) {
  return uncaptured(stream, "an upload", [=] { return copy(to, from, bytes, to); });
}

API cuMemcpyDtoHAsync_v2(char* to, const char* from, size_t bytes, Stream* stream) {
  return uncaptured(stream, "a download", [=] { return copy(to, from, bytes, from); });
}

API cuMemcpyDtoDAsync_v2(char* to, const char* from, size_t bytes, Stream* stream) {
  if (to != from && size_t(std::abs(to - from)) < bytes) {
    return refuse(INVALID_VALUE, "the two sides of a copy overlap");
  }
  return enqueue(stream, [=] { return check_range(from, bytes) ?: copy(to, from, bytes, to); });
}

API cuMemsetD8Async(char* to, unsigned char byte, size_t bytes, Stream* stream) {
  return enqueue(stream, [=] {
    Status status = check_range(to, bytes);
    if (!status) memset(to, byte, bytes);
    return status;
  });
}

API cuStreamCreate(Stream** stream, unsigned) { return state() ?: give(stream, new Stream); }
API cuStreamSynchronize(Stream* stream) { return uncaptured(stream, "a wait"); }
API cuStreamWaitEvent(Stream* stream, void*, unsigned) { return uncaptured(stream, "an event"); }
API cuEventCreate(void** event, unsigned) { return state() ?: give(event, &token); }
API cuEventRecord(void*, Stream* stream) { return uncaptured(stream, "an event"); }
API cuEventSynchronize(void*) { return sticky; }
API cuEventDestroy_v2(void*) { return sticky; }

API cuStreamBeginCapture_v2(Stream* stream, int) {
  return uncaptured(stream, "a capture", [=] { return give(stream, Stream{new Graph}); });
}

API cuStreamEndCapture(Stream* stream, Graph** graph) {
  Stream ended = std::exchange(*stream, {});
  if (!ended.invalidated) return give(graph, ended.capture);
  delete ended.capture;
  return STREAM_CAPTURE_INVALIDATED;
}

API cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, uint64_t) {
  return state() ?: give(executable, new Graph(*graph));
}

API cuGraphDestroy(Graph* graph) {
  delete graph;
  return sticky;
}

API cuGraphExecDestroy(Graph* executable) { return cuGraphDestroy(executable); }

API cuGraphLaunch(Graph* executable, Stream* stream) {
  return uncaptured(stream, "a graph launch", [=] {
    for (const Step& step : *executable) {
      if (Status status = step()) return status;
    }
    return SUCCESS;
  });
}

API cuModuleLoadData(Module** module, const char* image) {
  return state() ?: load_module(module, image);
}

API cuModuleGetFunctionCount(unsigned* count, Module* module) {
  return give(count, module->functions.size());
}

API cuModuleEnumerateFunctions(Function** functions, unsigned count, Module* module) {
  for (unsigned k = 0; k < count; k++) functions[k] = &module->functions.at(k);
  return SUCCESS;
}

API cuFuncLoad(Function*) { return state(); }
API cuFuncGetName(const char** name, Function* f) { return give(name, f->kernel->name); }

// Static shared memory is known only for a whole module, so none is counted against a kernel.
API cuFuncGetAttribute(int* value, int attribute, Function*) {
  enum { STATIC_SHARED_BYTES = 1 };
  return attribute == STATIC_SHARED_BYTES ? give(value, 0) : NOT_SUPPORTED;
}

API cuFuncSetAttribute(Function* function, int attribute, int value) {
  enum { MOST_DYNAMIC_SHARED = 8 };
  if (attribute != MOST_DYNAMIC_SHARED) return NOT_SUPPORTED;
  if (size_t(value) > SHARED_BYTES_PER_BLOCK) return INVALID_VALUE;
  return give(&function->most_dynamic_shared, value);
}

API cuFuncGetParamInfo(Function* function, size_t index, size_t*, size_t* size) {
  const Kernel& kernel = *function->kernel;
  return index < kernel.parameter_count ? give(size, kernel.parameter_sizes[index]) : INVALID_VALUE;
}

API cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Function* function, int threads,
                                                size_t shared_bytes) {
  return state() ?: give(blocks, resident_blocks(*function, threads, shared_bytes));
}

API cuLaunchKernelEx(const LaunchConfig* config, Function* function, char** arguments, void**) {
  Launch launch{function, config->grid, config->block.x, config->shared_bytes, false, {}};
  for (unsigned k = 0; k < config->attribute_count; k++) {
    if (config->attributes[k].id != LaunchAttribute::COOPERATIVE) {
      return refuse(NOT_SUPPORTED, "%s: a launch attribute beyond sm_80", function->kernel->name);
    }
    launch.cooperative = config->attributes[k].value[0];
  }
  for (size_t k = 0; k < function->kernel->parameter_count; k++) {
    launch.arguments.emplace_back(arguments[k],
                                  arguments[k] + function->kernel->parameter_sizes[k]);
  }
  if (Status status = check_limits(launch)) return status;
  return enqueue(config->stream, [launch = std::move(launch)] { return run(launch); });
}

}  // namespace emulator
