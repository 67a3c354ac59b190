// The parts of the stand-in driver, and the card that it claims to have.
#pragma once

#include <string>
#include <vector>

#include "../include/abi.h"

namespace emulator {

// The values of CUresult.
enum Status {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  INVALID_IMAGE = 200,
  INVALID_CONTEXT = 201,
  ILLEGAL_ADDRESS = 700,
  LAUNCH_TIMEOUT = 702,
  ILLEGAL_INSTRUCTION = 715,
  LAUNCH_FAILED = 719,
  COOPERATIVE_LAUNCH_TOO_LARGE = 720,
  NOT_SUPPORTED = 801,
  STREAM_CAPTURE_UNSUPPORTED = 900,
  STREAM_CAPTURE_INVALIDATED = 901,
};

constexpr size_t PAGE = 4096;
constexpr size_t MEMORY_BYTES = size_t(8) << 30;
constexpr size_t SHARED_BYTES_PER_BLOCK = 163 << 10;
constexpr unsigned THREADS_PER_MULTIPROCESSOR = 1024;
constexpr unsigned BLOCKS_PER_MULTIPROCESSOR = 16;

constexpr size_t round_up(size_t n, size_t unit) { return (n + unit - 1) / unit * unit; }

// The number in the variable RESIDUUM_EMULATOR_`name`.
long setting(const std::string& name, long otherwise);

// Explains a failure on stderr, since a status cannot.
__attribute__((format(printf, 2, 3))) Status refuse(Status, const char* format, ...);

// memory.cpp
Status allocate(char** address, size_t bytes);
Status release(char* address);
Status check_range(const char* address, size_t bytes);
size_t free_bytes();
std::string describe_address(const char* address);

// modules.cpp
struct Function {
  const Kernel* kernel;
  const struct Module* module;
  size_t most_dynamic_shared = 48 << 10;
};

struct Module {
  std::string path;
  const char* base;
  // Of all its kernels together.
  size_t static_shared_bytes;
  std::vector<Function> functions;
};

Status load_module(Module** module, const char* image);
std::string describe_code(const Module&, const char* instruction);

// scheduler.cpp
struct Launch {
  const Function* function;
  Dim grid;
  unsigned threads;
  size_t shared_bytes;
  bool cooperative;
  std::vector<std::vector<char>> arguments;
};

void catch_kernel_faults();
Status run(const Launch&);

}  // namespace emulator
