// Runs a launch on the calling host thread, with a fiber for each CUDA thread.
//
// Blocks run one after another, or all at once if the launch is cooperative. A fiber runs until it
// waits or yields, so the order is the same on every run. A thread that never waits hands its stack
// straight to the next, with no switch at all.
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <memory>

#include "driver.h"

// Saves the callee-saved registers and the stack pointer, and resumes another such state.
extern "C" void switch_fiber(void** save, void* resume);
asm(R"(
  .pushsection .text
switch_fiber:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

namespace emulator {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int SAVED_REGISTERS = 6;
// Not a power of two, or the tops of all stacks would compete for the same cache lines.
constexpr size_t STACK_BYTES = (64 << 10) + 320;
constexpr size_t SHARED_ROOM = round_up(SHARED_BYTES_PER_BLOCK, PAGE);
constexpr int POLLS_PER_YIELD = 32;
const bool REVERSED = setting("REVERSE", 0);
const std::chrono::seconds TIME_LIMIT(setting("TIMEOUT", 120));

class Mapping {
 public:
  explicit Mapping(size_t bytes) : bytes(bytes) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    start = static_cast<char*>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0));
  }
  Mapping(const Mapping&) = delete;
  ~Mapping() { munmap(start, bytes); }
  char* start;
  const size_t bytes;
};

struct Warp {
  uint32_t alive, ready, at_collective, at_block_barrier;
  int last_run;
};

struct Block : BlockView {
  Block() { mprotect(dynamic_pages.start + SHARED_ROOM, SHARED_ROOM, PROT_NONE); }
  size_t first_warp;
  unsigned alive, arrived, votes;
  Mapping dynamic_pages{2 * SHARED_ROOM};
  std::vector<char> static_bytes;
};

struct Fault {
  Status status = SUCCESS;
  const char *what, *instruction, *address;
};

class Scheduler;
thread_local Scheduler* running;

class Scheduler {
 public:
  Status run(const Launch&);

  uint64_t meet_warp(Thread* thread, uint32_t mask, Combine combine) {
    size_t at = index_of(thread);
    if (!(mask >> at % LANES & 1)) stop({LAUNCH_FAILED, "the mask lacks the calling lane"});
    thread->mask = mask;
    thread->combine = combine;
    warps[at / LANES].at_collective |= 1u << at % LANES;
    warps[at / LANES].ready &= ~(1u << at % LANES);
    if (!finish_collective(at)) resume(next_thread(at / LANES));
    return thread->result;
  }

  unsigned meet_block(Thread* thread, bool vote) {
    size_t at = index_of(thread);
    Block& block = *static_cast<Block*>(thread->block);
    warps[at / LANES].at_block_barrier |= 1u << at % LANES;
    warps[at / LANES].ready &= ~(1u << at % LANES);
    block.votes += vote;
    if (++block.arrived == block.alive) finish_barrier(block);
    // Starting again from the first thread makes the order that REVERSE reverses.
    resume(next_thread(block.arrived ? at / LANES : leading_warp(block)));
    return thread->result;
  }

  void meet_grid(Thread* thread) {
    if (!launch->cooperative) stop({LAUNCH_FAILED, "a grid barrier needs a cooperative launch"});
    size_t at = index_of(thread);
    warps[at / LANES].ready &= ~(1u << at % LANES);
    if (++at_grid_barrier == resident * launch->threads) {
      at_grid_barrier = 0;
      for (Warp& warp : warps) warp.ready = warp.alive;
    }
    resume(next_thread(at / LANES));
  }

  void yield(Thread* thread) {
    thread->polls_left = POLLS_PER_YIELD;
    if (++yields % 4096 == 0 && Clock::now() > deadline) {
      stop({LAUNCH_TIMEOUT, "it still loops after RESIDUUM_EMULATOR_TIMEOUT seconds"});
    }
    resume(next_thread(warp_after(index_of(thread) / LANES)));
  }

  // Abandons all fibers, and returns to `run`.
  void stop(Fault cause) {
    fault = cause;
    void* abandoned;
    switch_fiber(&abandoned, host);
  }

 private:
  size_t index_of(const Thread* thread) const { return thread - threads.data(); }

  size_t leading_warp(const Block& block) const {
    return block.first_warp + (REVERSED ? warps_per_block - 1 : 0);
  }

  size_t warp_after(size_t warp) const {
    if (REVERSED) return (warp ? warp : warps.size()) - 1;
    return warp + 1 == warps.size() ? 0 : warp + 1;
  }

  // The next ready thread from a warp on, or none. Lanes take turns.
  Thread* next_thread(size_t at) {
    for (size_t left = warps.size(); left; left--, at = warp_after(at)) {
      Warp& warp = warps[at];
      if (!warp.ready) continue;
      uint32_t later = warp.ready & (REVERSED ? (1u << warp.last_run) - 1 : ~1u << warp.last_run);
      uint32_t choice = later ? later : warp.ready;
      warp.last_run = REVERSED ? LANES - 1 - __builtin_clz(choice) : __builtin_ctz(choice);
      return &threads[at * LANES + warp.last_run];
    }
    return nullptr;
  }

  void resume(Thread* next) {
    if (!next) stop({LAUNCH_FAILED, "deadlock: all threads wait, at different barriers"});
    if (next == current) return;
    Thread* previous = current;
    current = next;
    switch_fiber(&previous->stack_pointer, next->stack_pointer ? next->stack_pointer : new_fiber());
  }

  bool finish_collective(size_t at) {
    Warp& warp = warps[at / LANES];
    Thread *lanes = &threads[at - at % LANES], &thread = threads[at];
    uint32_t present = thread.mask & warp.alive;
    if (present & ~warp.at_collective) return false;
    for (int lane : Lanes{present}) {
      if (lanes[lane].mask != thread.mask || lanes[lane].combine != thread.combine) return false;
    }
    thread.combine(lanes, present);
    warp.at_collective &= ~present;
    warp.ready |= present;
    return true;
  }

  void finish_barrier(Block& block) {
    for (size_t at = block.first_warp; at < block.first_warp + warps_per_block; at++) {
      Warp& warp = warps[at];
      for (int lane : Lanes{warp.at_block_barrier}) threads[at * LANES + lane].result = block.votes;
      warp.ready |= warp.at_block_barrier;
      warp.at_block_barrier = 0;
      warp.last_run = REVERSED ? 0 : LANES - 1;
    }
    block.arrived = block.votes = 0;
  }

  // Nobody waits for a thread that has exited.
  void retire(size_t at) {
    Warp& warp = warps[at / LANES];
    warp.alive &= ~(1u << at % LANES);
    warp.ready &= warp.alive;
    for (int lane : Lanes{warp.at_collective}) finish_collective(at - at % LANES + lane);
    Block& block = *static_cast<Block*>(threads[at].block);
    if (--block.alive == block.arrived && block.arrived) finish_barrier(block);
    alive--;
  }

  void* new_fiber() {
    if (idle_stacks.empty()) idle_stacks.push_back(stacks->start + ++stacks_used * STACK_BYTES);
    void** top = reinterpret_cast<void**>(idle_stacks.back());
    top[-2] = reinterpret_cast<void*>(+[] { running->fiber_main(); });
    return top - 2 - SAVED_REGISTERS;
  }

  void fiber_main() {
    char* stack = idle_stacks.back();
    idle_stacks.pop_back();
    for (;;) {
      launch->function->kernel->run(current, arguments.data());
      size_t at = index_of(current);
      retire(at);
      if (!alive && !start_blocks()) stop({});
      Thread* next =
          next_thread(alive == resident * launch->threads ? leading_warp(*blocks[0]) : at / LANES);
      if (!next || next->stack_pointer) {
        idle_stacks.push_back(stack);
        resume(next);
      }
      current = next;
    }
  }

  bool start_blocks();
  void prepare(const Launch&);

  const Launch* launch;
  std::vector<void*> arguments;
  std::vector<std::unique_ptr<Block>> blocks;
  std::vector<Warp> warps;
  std::vector<Thread> threads;
  std::unique_ptr<Mapping> stacks;
  std::vector<char*> idle_stacks;
  size_t resident, warps_per_block, block_count, blocks_started, stacks_used;
  size_t alive, at_grid_barrier, yields;
  Clock::time_point deadline;
  Thread* current;
  void* host;
  Fault fault;
};

const Scheduling SCHEDULING{
    [](Thread* thread, uint32_t mask, Combine f) { return running->meet_warp(thread, mask, f); },
    [](Thread* thread, bool vote) { return running->meet_block(thread, vote); },
    [](Thread* thread) { running->meet_grid(thread); },
    [](Thread* thread) { running->yield(thread); },
    [](Thread*) {
      auto* caller = static_cast<char*>(__builtin_return_address(0));
      running->stop({LAUNCH_FAILED, "__trap()", caller - 1});
    },
};

bool Scheduler::start_blocks() {
  if (blocks_started == block_count) return false;
  for (size_t slot = 0; slot < resident; slot++) {
    Block& block = *blocks[slot];
    size_t number = blocks_started++;
    if (REVERSED && !launch->cooperative) number = block_count - 1 - number;
    auto [x, y, z] = launch->grid;
    block.index = {unsigned(number % x), unsigned(number / x % y), unsigned(number / x / y)};
    block.alive = launch->threads;
    block.arrived = block.votes = 0;
    memset(block.dynamic_shared, POISON, launch->shared_bytes);
    for (unsigned k = 0; k < launch->threads; k += LANES) {
      uint32_t lanes = ~0u >> (LANES - std::min<unsigned>(launch->threads - k, LANES));
      warps[block.first_warp + k / LANES] = {lanes, lanes, 0, 0, REVERSED ? 0 : LANES - 1};
    }
    for (unsigned k = 0; k < launch->threads; k++) {
      threads[block.first_warp * LANES + k] = {{k, 0, 0}, POLLS_PER_YIELD, &block};
    }
  }
  alive = resident * launch->threads;
  return true;
}

void Scheduler::prepare(const Launch& wanted) {
  launch = &wanted;
  arguments.clear();
  for (auto& bytes : launch->arguments) arguments.push_back(const_cast<char*>(bytes.data()));
  block_count = size_t(launch->grid.x) * launch->grid.y * launch->grid.z;
  resident = launch->cooperative ? block_count : 1;
  warps_per_block = round_up(launch->threads, LANES) / LANES;
  warps.resize(resident * warps_per_block);
  threads.resize(warps.size() * LANES);
  if (!stacks || stacks->bytes < threads.size() * STACK_BYTES) {
    stacks = std::make_unique<Mapping>(threads.size() * STACK_BYTES);
  }
  idle_stacks.clear();
  blocks_started = stacks_used = at_grid_barrier = yields = 0;
  deadline = Clock::now() + TIME_LIMIT;
  while (blocks.size() < resident) blocks.push_back(std::make_unique<Block>());
  for (size_t slot = 0; slot < resident; slot++) {
    Block& block = *blocks[slot];
    block.size = {launch->threads, 1, 1};
    block.grid = launch->grid;
    block.scheduling = &SCHEDULING;
    block.first_warp = slot * warps_per_block;
    block.dynamic_shared =
        block.dynamic_pages.start + SHARED_ROOM - round_up(launch->shared_bytes, 16);
    block.static_bytes.assign(launch->function->module->static_shared_bytes + PAGE, POISON);
    block.static_shared = reinterpret_cast<char*>(round_up(size_t(&block.static_bytes[0]), 1024));
  }
}

Status Scheduler::run(const Launch& wanted) {
  prepare(wanted);
  start_blocks();
  current = next_thread(leading_warp(*blocks[0]));
  running = this;
  switch_fiber(&host, new_fiber());
  running = nullptr;
  if (fault.status == SUCCESS) return SUCCESS;
  std::string what = fault.what ? fault.what : "access to " + describe_address(fault.address);
  if (fault.instruction) what += describe_code(*launch->function->module, fault.instruction);
  return refuse(fault.status, "%s, block %u, thread %u: %s", launch->function->kernel->name,
                current->block->index.x, current->index.x, what.c_str());
}

struct sigaction earlier_actions[NSIG];

void on_fault(int signal, siginfo_t* info, void* context) {
  if (!running) {
    // The fault is the host's, and happens again under its own handler.
    sigaction(signal, &earlier_actions[signal], nullptr);
    return;
  }
  auto* code =
      reinterpret_cast<char*>(static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_RIP]);
  if (signal == SIGSEGV) {
    running->stop({ILLEGAL_ADDRESS, nullptr, code, static_cast<char*>(info->si_addr)});
  }
  auto* what = signal == SIGFPE ? "integer division by zero"
                                : "a misaligned access, or an index outside a fixed array";
  running->stop({ILLEGAL_INSTRUCTION, what, code});
}

}  // namespace

void catch_kernel_faults() {
  struct sigaction action = {};
  action.sa_sigaction = on_fault;
  action.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
  for (int signal : {SIGSEGV, SIGILL, SIGFPE}) sigaction(signal, &action, &earlier_actions[signal]);
}

Status run(const Launch& launch) {
  thread_local Scheduler scheduler;
  return scheduler.run(launch);
}

}  // namespace emulator
