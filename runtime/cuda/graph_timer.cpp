#include "runtime/cuda/graph_timer.h"

#include "runtime/call.h"

namespace tc::runtime {
namespace {

using Work = std::function<void(CUstream)>;

Owned<CUstream> make_stream() {
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
  return {stream, driver().cuStreamDestroy};
}

class Stopwatch {
 public:
  [[nodiscard]] double elapsed_us(const Work& work) const {
    check(driver().cuEventRecord(start_.get(), stream_.get()), "time a call");
    work(stream_.get());
    check(driver().cuEventRecord(end_.get(), stream_.get()), "time a call");
    check(driver().cuEventSynchronize(end_.get()), "finish the GPU's work");
    float ms = 0;
    check(driver().cuEventElapsedTime(&ms, start_.get(), end_.get()), "time a call");
    return 1e3 * ms;
  }

  [[nodiscard]] Owned<CUgraphExec> capture(const Work& work, int repeats) const {
    CUgraph graph = nullptr;
    check(driver().cuStreamBeginCapture(stream_.get(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
          "capture a call");
    try {
      for (int i = 0; i < repeats; ++i) work(stream_.get());
    } catch (...) {
      if (driver().cuStreamEndCapture(stream_.get(), &graph) == CUDA_SUCCESS) driver().cuGraphDestroy(graph);
      throw;
    }
    check(driver().cuStreamEndCapture(stream_.get(), &graph), "capture a call");
    const Owned<CUgraph> owner(graph, driver().cuGraphDestroy);
    CUgraphExec replayable = nullptr;
    check(driver().cuGraphInstantiateWithFlags(&replayable, graph,
                                               CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY),
          "build a graph");
    return {replayable, driver().cuGraphExecDestroy};
  }

 private:
  Owned<CUstream> stream_ = make_stream();
  Owned<CUevent> start_ = make_event(CU_EVENT_DEFAULT);
  Owned<CUevent> end_ = make_event(CU_EVENT_DEFAULT);
};

}  // namespace

double time_in_graph_us(const Work& call, const TimingEffort& effort) {
  check(driver().cuCtxSynchronize(), "finish the GPU's work");
  const Stopwatch watch;
  const double first_us = watch.elapsed_us(call);
  if (first_us > effort.give_up_us + kColdCallUs) return first_us;
  const int repeats = repeats_per_sample(watch.elapsed_us(call), effort);
  const Owned<CUgraphExec> graph = watch.capture(call, repeats);
  const Work replay = [&](CUstream stream) {
    check(driver().cuGraphLaunch(graph.get(), stream), "replay a graph");
  };
  static_cast<void>(watch.elapsed_us(replay));
  return median_sample_us(effort, [&] { return watch.elapsed_us(replay) / repeats; });
}

}  // namespace tc::runtime
