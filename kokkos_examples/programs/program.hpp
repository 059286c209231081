// What the programs share: start-up, and timing the two modes against each other.
#pragma once

#include <Kokkos_Core.hpp>
#include <algorithm>
#include <cstdio>
#include <functional>
#include <string>
#include <vector>

#include "flags.hpp"
#include "space_queue.hpp"

namespace mpistream {

using Space = Kokkos::DefaultExecutionSpace;

inline int worldRank() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

inline int worldSize() {
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  return size;
}

// An instance with a stream of its own, because a wait in the default one holds up the others.
// The stream lasts as long as the process.
inline Space makeInstance() {
#if defined(KOKKOS_ENABLE_CUDA)
  cudaStream_t stream = nullptr;
  const cudaError_t error = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
  return Space(stream);
#elif defined(KOKKOS_ENABLE_HIP)
  hipStream_t stream = nullptr;
  const hipError_t error = hipStreamCreateWithFlags(&stream, hipStreamNonBlocking);
  if (error != hipSuccess) throw std::runtime_error(hipGetErrorString(error));
  return Space(stream);
#else
  return Space();
#endif
}

// Thrown on every rank.
struct WrongResult : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Trial {
  double seconds;      // for one step
  std::string result;  // the same on every rank, and in every trial
};

// The slowest rank's time.
template <class Work>
double secondsFor(Work work) {
  MPI_Barrier(MPI_COMM_WORLD);
  double seconds = -MPI_Wtime();
  work();
  seconds += MPI_Wtime();
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return seconds;
}

// Of one step, with no exchange between them.
template <class Step>
double secondsForKernel(const Space& space, int steps, Step step) {
  const double seconds = secondsFor([&] {
    for (int number = 0; number < steps; ++number) step(number);
    space.fence();
  });
  return seconds / std::max(steps, 1);
}

inline double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// Runs the modes that --comm names by turns, so that both see the same machine, and reports.
// `kernel`, if there is one, is a step with no exchange: the limit.
inline void compare(const Flags& flags, const std::function<Trial()>& stream,
                    const std::function<Trial()>& mpi, const std::function<double()>& kernel = {}) {
  const std::string comm = flags.choice("--comm", {"both", "stream", "mpi"});
  const int repeats = flags.number("--repeats", 1);
  std::vector<double> stream_times, mpi_times, ratios, limit_times, limit_ratios;
  std::string result;
  const auto take = [&](const std::string& mode, const Trial& trial, std::vector<double>& times) {
    if (result.empty()) result = trial.result;
    if (trial.result != result) {
      throw WrongResult(mode + " gave " + trial.result + " after " + result);
    }
    times.push_back(trial.seconds);
  };
  for (int repeat = 0; repeat < repeats; ++repeat) {
    if (comm != "mpi") take("stream", stream(), stream_times);
    if (comm != "stream") take("mpi", mpi(), mpi_times);
    if (comm == "both") ratios.push_back(stream_times.back() / mpi_times.back());
    if (comm != "both" || !kernel) continue;
    limit_times.push_back(kernel());
    limit_ratios.push_back(stream_times.back() / limit_times.back());
  }
  if (worldRank() != 0) return;
  std::printf("ranks=%d %s", worldSize(), result.c_str());
  if (comm != "mpi") std::printf(" stream_us=%.3f", 1e6 * median(stream_times));
  if (comm != "stream") std::printf(" mpi_us=%.3f", 1e6 * median(mpi_times));
  if (comm == "both") std::printf(" ratio=%.2f", median(ratios));
  if (!limit_times.empty()) {
    std::printf(" limit_us=%.3f limit_ratio=%.2f", 1e6 * median(limit_times), median(limit_ratios));
  }
  std::printf("\n");
}

// Returns the exit status: 1 for a wrong result, and 2 for bad input.
inline int runProgram(int argc, char** argv, std::vector<Flag> defaults,
                      void (*body)(const Space&, const Flags&)) {
  defaults.insert(defaults.end(),
                  {{"--comm", "both", "stream, mpi, or both by turns"},
                   {"--repeats", "1", "trials of each mode; the times are medians"},
                   {"--mpi-threads", "multiple", "or funneled: faster, but without the proxy"}});
  Flags flags(std::move(defaults));
  const bool wants_help = std::count(argv + 1, argv + argc, std::string("--help")) > 0;
  std::string complaint;
  int level = MPI_THREAD_FUNNELED, status = 0;
  try {
    if (!wants_help) flags.parse(argc, argv);
    const std::string threads = flags.choice("--mpi-threads", {"multiple", "funneled"});
    if (threads == "multiple") level = MPI_THREAD_MULTIPLE;
  } catch (const std::invalid_argument& error) {
    complaint = error.what(), status = 2;
  }

  MPI_Init_thread(&argc, &argv, level, &level);
  if (wants_help) {
    if (worldRank() == 0) std::printf("Flags, with their defaults:\n%s", flags.help().c_str());
  } else if (status == 0) {
    const Kokkos::ScopeGuard kokkos(argc, argv);
    try {
      body(makeInstance(), flags);
    } catch (const WrongResult& error) {
      complaint = error.what(), status = 1;
    } catch (const std::invalid_argument& error) {
      complaint = error.what(), status = 2;
    }
  }
  if (status != 0 && worldRank() == 0) std::fprintf(stderr, "%s: %s\n", argv[0], complaint.c_str());
  std::fflush(stdout);
  MPI_Finalize();
  return status;
}

}  // namespace mpistream
