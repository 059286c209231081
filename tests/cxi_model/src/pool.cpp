#include "pool.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <random>

#include "support.hpp"

namespace cxi_model::pool {
namespace {

constexpr int kRows = 256;
using Tally = std::atomic<int>[kMaxNics][2];

// All zeros is a valid start. A process owns a row by locking the file's byte of that number; the
// kernel drops the lock when it dies, which tells the others to take its resources back.
struct Shared {
  std::atomic<uint64_t> job;
  std::atomic<uint32_t> processes;
  Tally total, peak, rows[kRows];
};

Shared* shared;
int file, own_row = -1;
uint32_t own_number;

bool lock_row(int row, short type) {
  struct flock range{};
  range.l_type = type;
  range.l_start = row;
  range.l_len = 1;
  return fcntl(file, F_SETLK, &range) == 0;
}

void empty_row(int row) {
  for (int nic = 0; nic < kMaxNics; ++nic) {
    for (int resource : {kSlots, kCounters}) {
      shared->total[nic][resource] -= shared->rows[row][nic][resource].exchange(0);
    }
  }
}

void reclaim_from_dead(int nic, Resource resource) {
  for (int row = 0; row < kRows; ++row) {
    if (row == own_row || !shared->rows[row][nic][resource] || !lock_row(row, F_WRLCK)) continue;
    empty_row(row);
    lock_row(row, F_UNLCK);
  }
}

bool try_take(int nic, Resource resource, int amount, int limit) {
  auto& total = shared->total[nic][resource];
  int before = total;
  do {
    if (before + amount > limit) return false;
  } while (!total.compare_exchange_weak(before, before + amount));
  shared->rows[own_row][nic][resource] += amount;
  auto& peak = shared->peak[nic][resource];
  for (int seen = peak; seen < before + amount;) peak.compare_exchange_weak(seen, before + amount);
  return true;
}

}  // namespace

void join() {
  const char* folder = std::getenv("CXI_MODEL_DIR");
  if (!folder) give_up("set CXI_MODEL_DIR to a folder that the job's processes share");
  std::string path = std::string(folder) + "/cxi-model-nics";
  file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  void* mapped = MAP_FAILED;
  if (file >= 0 && ftruncate(file, sizeof(Shared)) == 0) {
    mapped = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  }
  if (mapped == MAP_FAILED) give_up(path + ": " + std::strerror(errno));
  shared = static_cast<Shared*>(mapped);

  std::random_device random;
  uint64_t unset = 0;
  shared->job.compare_exchange_strong(unset, uint64_t{random()} << 32 | random() | 1);
  own_number = ++shared->processes;
  do {
    if (++own_row == kRows) give_up("too many processes share CXI_MODEL_DIR");
  } while (!lock_row(own_row, F_WRLCK));
  empty_row(own_row);
}

uint64_t job() { return shared->job; }
uint32_t process() { return own_number; }

bool take(int nic, Resource resource, int amount, int limit) {
  if (try_take(nic, resource, amount, limit)) return true;
  reclaim_from_dead(nic, resource);
  return try_take(nic, resource, amount, limit);
}

void give(int nic, Resource resource, int amount) {
  shared->rows[own_row][nic][resource] -= amount;
  shared->total[nic][resource] -= amount;
}

int in_use(int nic, Resource resource) {
  reclaim_from_dead(nic, resource);
  return shared->total[nic][resource];
}

int peak(int nic, Resource resource) { return shared->peak[nic][resource]; }

}  // namespace cxi_model::pool
