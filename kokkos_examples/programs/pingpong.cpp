// Pairs of ranks bounce a message, and a kernel adds one to each of its words before every send.
// A rank without a partner sends to itself.
#include <cstdint>

#include "halo_packer.hpp"
#include "program.hpp"

using namespace mpistream;

using Word = std::uint32_t;
using Words = Kokkos::View<Word*, Space::memory_space>;

void increment(const Space& space, const Words& received, const Words& sent) {
  const Word* const from = received.data();
  Word* const to = sent.data();
  Kokkos::parallel_for(
      "increment", Range<Space>(space, 0, sent.size()),
      KOKKOS_LAMBDA(Index i) { to[i] = from[i] + 1; });
}

class Rally {
 public:
  Rally(const Space& space, int words, int trips) : space_(space), words_(words), trips_(trips) {}

  // Neither side sends before it has the other's answer, so the sends can be ready ones.
  Trial inStream() const {
    SpaceQueue<Space> queue(space_);
    const auto memory = queue.allocate<Word>(words_);
    const Words received(memory.get(), words_), sent("sent", words_);
    MPI_Request requests[2];
    MPI_Request *const send = requests, *const receive = requests + 1;
    MPI_Rsend_init(sent.data(), words_, MPI_UINT32_T, peer_, 0, MPI_COMM_WORLD, send);
    MPI_Recv_init(received.data(), words_, MPI_UINT32_T, peer_, 0, MPI_COMM_WORLD, receive);
    MPI_Matchall(2, requests);
    prepare(received);

    const double seconds = secondsFor([&] {
      if (!serves_) {
        queue.enqueue(1, receive);
      }
      for (int trip = 0; trip < trips_; ++trip) {
        increment(space_, received, sent);
        const bool is_answered = serves_ || trip + 1 < trips_;
        queue.enqueue(is_answered ? 2 : 1, requests);
      }
      queue.fence();
    });
    MPI_Request_free(send);
    MPI_Request_free(receive);
    return conclude(received, seconds);
  }

  Trial inMpi() const {
    const Words received("received", words_), sent("sent", words_);
    prepare(received);
    const double seconds = secondsFor([&] {
      for (int trip = 0; trip < trips_; ++trip) {
        if (!serves_) {
          MPI_Recv(received.data(), words_, MPI_UINT32_T, peer_, 0, MPI_COMM_WORLD,
                   MPI_STATUS_IGNORE);
        }
        increment(space_, received, sent);
        space_.fence();
        if (serves_) {
          MPI_Sendrecv(sent.data(), words_, MPI_UINT32_T, peer_, 0, received.data(), words_,
                       MPI_UINT32_T, peer_, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        } else {
          MPI_Send(sent.data(), words_, MPI_UINT32_T, peer_, 0, MPI_COMM_WORLD);
        }
      }
    });
    return conclude(received, seconds);
  }

 private:
  static Word firstValue(int index) { return Word{2654435761} * index; }

  void prepare(const Words& received) const {
    const auto copy = Kokkos::create_mirror_view(received);
    for (int i = 0; i < words_; ++i) copy(i) = serves_ ? firstValue(i) : 0;
    Kokkos::deep_copy(received, copy);
  }

  int hops() const { return peer_ == rank_ ? 1 : 2; }

  Trial conclude(const Words& received, double seconds) const {
    const auto copy = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), received);
    const Word added = Word(trips_) * hops() - (serves_ ? 0 : 1);
    std::int64_t wrong = 0;
    for (int i = 0; i < words_; ++i) wrong += copy(i) != Word(firstValue(i) + added);
    MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    if (wrong > 0) throw WrongResult(std::to_string(wrong) + " words arrived wrong");
    return {seconds / trips_ / hops(),
            "bytes=" + std::to_string(words_ * sizeof(Word)) + " trips=" + std::to_string(trips_)};
  }

  Space space_;
  int words_, trips_;
  int rank_ = worldRank();
  int peer_ = std::min(rank_ ^ 1, worldSize() - 1);
  bool serves_ = rank_ <= peer_;
};

void pingpong(const Space& space, const Flags& flags) {
  const int trips = flags.number("--trips", 1);
  for (const int bytes : flags.numbers("--bytes", ',', 1)) {
    const Rally rally(space, (bytes + sizeof(Word) - 1) / sizeof(Word), trips);
    compare(flags, [&] { return rally.inStream(); }, [&] { return rally.inMpi(); });
  }
}

int main(int argc, char** argv) {
  return runProgram(argc, argv,
                    {{"--bytes", "8,1024,16384,524288", "sizes, rounded up to 32-bit words"},
                     {"--trips", "1000", "round trips; the times are for one way"}},
                    pingpong);
}
