// What the runtime and a kernel compiled for the emulator know of each other. The kernel's source starts
// with this text, so it includes nothing.
#ifndef TC_RUNTIME_CPU_BLOCK_H
#define TC_RUNTIME_CPU_BLOCK_H

namespace tc::runtime {

/// Where the threads of a block wait for each other.
class Meetings {
 public:
  /// `line` tells one barrier from another.
  virtual void meet_block(int line) = 0;
  /// Waits for the warp's lanes in `mask`, and returns all the lanes' values, good until the next meeting.
  virtual const unsigned long long* meet_warp(unsigned mask, unsigned long long value) = 0;
  /// Waits for another thread of the block to make `*word` differ from `value`.
  virtual void await_change(const int* word, int value) = 0;

 protected:
  ~Meetings() = default;
};

/// Holds back the copies and products that threads have started, until a thread waits for them.
class Backlog {
 public:
  struct Job {
    void (*run)(const void* state);
    unsigned long long state[20];  // NOLINT(modernize-avoid-c-arrays): nothing is included.
  };

  virtual void add(unsigned queue, const Job& job) = 0;
  /// Makes a group of the jobs since the last one.
  virtual void commit(unsigned queue) = 0;
  /// Does the jobs of all groups but the last `pending`.
  virtual void finish(unsigned queue, int pending) = 0;
  /// Moves all jobs, and commits them.
  virtual void hand_over(unsigned from, unsigned to) = 0;

 protected:
  ~Backlog() = default;
};

struct Block {
  void** parameters;
  char* shared;
  Meetings* meetings;
  Backlog* backlog;  ///< Null if all work is done as soon as it starts.
  unsigned index;
  unsigned count;
  unsigned threads;
};

/// A `plan::TensorMap` of the elements from `first` on. The dimensions that it lacks have an extent of 1.
struct HostTensorMap {
  const unsigned short* first;
  struct {
    long long stride;
    int extent;
    int box;
  } dimensions[5];  // NOLINT(modernize-avoid-c-arrays): nothing is included.
};

/// Runs `count` threads of a block to their ends, one after another, from `first` in steps of `step`.
using KernelEntry = void (*)(const Block& block, int first, int count, int step);

}  // namespace tc::runtime

#endif
