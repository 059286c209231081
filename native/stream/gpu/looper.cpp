#include "stream/gpu/looper.hpp"

#include "base/backoff.hpp"
#include "base/thread.hpp"

namespace ms::gpu {

Looper::Looper(Stream& owner, Handle stream, const StreamState& state)
    : owner_(owner), stream_(stream), state_(state), in_driver_(owner.timeout()) {
  check_.queue = reinterpret_cast<ms_device::Queue*>(state.queue.get());
  check_.status = state.status_pin.on_device(&*state.status);
}

Looper::~Looper() {
  if (thread_.joinable()) {
    {
      const std::scoped_lock lock(mutex_);
      is_closing_ = true;
    }
    has_work_.notify_one();
    thread_.join();
  }
  for (const auto& loop : borrowers_) {
    if (loop) loop->give_back();
  }
}

const std::uint64_t* Looper::prepare(Loop& loop) {
  const std::size_t slot = ++count_ % ms_device::kMostLoops;
  auto* word = reinterpret_cast<std::uint64_t*>(&state_.status->loops[slot]);
  if (const auto old = std::exchange(borrowers_[slot], loop.shared_from_this())) old->give_back();
  loop.borrow(word);
  return word;
}

void Looper::launch(const Capture& capture, std::uint64_t times) {
  const Place place = owner_.place();
  const std::size_t slot = count_ % ms_device::kMostLoops;
  const Loop::Flag flag = borrowers_[slot]->flag();
  Handle graph = capture.as_loop(check_);
  if (graph == nullptr && !thread_.joinable()) {
    side_stream_ = side_.emplace(place, stream_).get();
    thread_ = spawn("ms-loop", [this] { work(); });
  }

  ms_device::LoopLaunch begin = check_;
  begin.mode = graph != nullptr ? begin.kBegin : begin.kBeginAndHold;
  begin.loop = {flag.data(), flag.size(), times, &check_.status->loops[slot]};
  begin.number = count_;
  const On api(place);
  api->require(Kernel::on(place).launch(stream_, begin), "launching our kernel");
  if (graph != nullptr) return api->require(api->graph_launch(graph, stream_), "launching a loop");
  {
    const std::scoped_lock lock(mutex_);
    jobs_.push_back({&capture, borrowers_[slot], count_});
  }
  has_work_.notify_one();
}

bool Looper::is_idle() {
  const std::scoped_lock lock(mutex_);
  return jobs_.empty();
}

void Looper::work() {
  std::unique_lock lock(mutex_);
  for (;;) {
    has_work_.wait(lock, [this] { return is_closing_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    const Job job = jobs_.front();
    lock.unlock();
    try {
      drive(job);
    } catch (const Error& error) {
      owner_.fail(error);
    }
    lock.lock();
    jobs_.pop_front();
    release(job.number);
  }
}

void Looper::drive(const Job& job) {
  const Place place = owner_.place();
  for (std::uint64_t launched = 0; await_verdict(*job.loop, launched); ++launched) {
    ++driver_calls_;
    job.capture->replay(side_stream_);
    const int status = Kernel::on(place).launch(side_stream_, check_);
    ++driver_calls_;
    Api::of(place.vendor).require(status, "launching our kernel");
  }
  ++driver_calls_;
  const int status = On(place)->stream_synchronize(side_stream_);
  ++driver_calls_;
  Api::of(place.vendor).require(status, "work in a loop");
}

// Returns whether there is another replay.
bool Looper::await_verdict(const Loop& loop, std::uint64_t launched) {
  for (Backoff backoff; owner_.failure() == nullptr; backoff.pause()) {
    const auto [replays, has_ended] = loop.progress();
    if (has_ended || replays > launched) return !has_ended;
  }
  return false;
}

// The caller holds mutex_.
void Looper::release(std::uint64_t number) {
  ms_device::u64& released = state_.status->released;
  // Release: orders the end of the side stream's work before the word that ends the hold.
  __atomic_store_n(&released, std::max<ms_device::u64>(released, number), __ATOMIC_RELEASE);
}

void Looper::watch(Time now) {
  const std::uint64_t calls = driver_calls_;
  if (calls % 2 == 0 || std::exchange(calls_seen_, calls) != calls) {
    in_driver_ = Stopwatch(in_driver_.timeout());
  } else if (in_driver_.has_expired(now)) {
    owner_.fail(Error(MS_ERR_TIMEOUT, "a loop could not launch its graph for ",
                      to_seconds(in_driver_.timeout()),
                      " s (MPISTREAM_TIMEOUT). Loading a kernel or freeing memory behind a loop "
                      "can lock the GPU's driver; synchronize first"));
    const std::scoped_lock lock(mutex_);
    release(~std::uint64_t{0});
  }
}

}  // namespace ms::gpu
