// Doorbell pages. Plain memory would merge two equal stores, so the pages are inaccessible and a
// SIGSEGV handler carries out each store.
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cerrno>
#include <optional>

#include "objects.hpp"

#ifndef __x86_64__
#error "The doorbell trap decodes x86-64 instructions only."
#endif

namespace cxi_model {
namespace {

constexpr size_t kPage = 4096, kPages = 1 << 16;

char* arena;
Counter* owners[kPages];
size_t next_page;  // Goes round the arena, so a store to a closed counter's page is noticed.
struct sigaction displaced;

struct Store {
  uint64_t value;
  int instruction_length;
};

// Accepts the 64-bit forms of mov from a register, mov of a constant and movnti.
std::optional<Store> decode(const greg_t* registers) {
  constexpr int kNumbered[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                               REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                               REG_R12, REG_R13, REG_R14, REG_R15};
  const auto* start = reinterpret_cast<const uint8_t*>(registers[REG_RIP]);
  const uint8_t* at = start;
  while (*at == 0x2e || *at == 0x3e) ++at;  // Prefixes that assemblers add as padding.
  uint8_t rex = *at++;
  if ((rex & 0xf8) != 0x48) return {};
  uint8_t opcode = *at++;
  bool constant = opcode == 0xc7;
  if (!constant && opcode != 0x89 && !(opcode == 0x0f && *at++ == 0xc3)) return {};

  uint8_t modrm = *at++;
  int mode = modrm >> 6, base = modrm & 7;
  if (base == 4) base = *at++ & 7;
  if (mode == 1) at += 1;
  if (mode == 2 || (mode == 0 && base == 5)) at += 4;

  int64_t value = registers[kNumbered[(modrm >> 3 & 7) | (rex & 4) << 1]];
  if (constant) {
    int32_t immediate;
    std::memcpy(&immediate, at, sizeof immediate);
    at += sizeof immediate;
    value = immediate;
  }
  return Store{static_cast<uint64_t>(value), static_cast<int>(at - start)};
}

// Locking is safe here: the signal comes from the application's own store, never from inside the
// model or the allocator.
void ring(size_t place, uint64_t value) {
  std::lock_guard lock(model().mutex);
  Counter* counter = owners[place / kPage];
  if (!counter) violation("doorbell rung after its counter was closed", "cxip_cntr.c, inferred");
  ++model().statistics.doorbells;
  switch (place % kPage) {
    case kBellAdd:
      return count(*counter, value, 0);
    case kBellAddError:
      return count(*counter, 0, value);
    case kBellReset:
      return reset_soon(*counter, set_success);
    case kBellResetError:
      return reset_soon(*counter, set_errors);
    default:
      violation("doorbell store at an offset with no register", "fi_cxi_ext.h");
  }
}

void pass_on(int number, siginfo_t* info, void* context) {
  // The displaced handler may itself have displaced this one, and so lead back here.
  static std::atomic<bool> passing;
  if (displaced.sa_handler == SIG_DFL || displaced.sa_handler == SIG_IGN ||
      passing.exchange(true)) {
    signal(number, SIG_DFL);
    raise(number);
    return;
  }
  if (displaced.sa_flags & SA_SIGINFO) {
    displaced.sa_sigaction(number, info, context);
  } else {
    displaced.sa_handler(number);
  }
  passing = false;
}

void on_fault(int number, siginfo_t* info, void* context) {
  size_t place = reinterpret_cast<uintptr_t>(info->si_addr) - reinterpret_cast<uintptr_t>(arena);
  if (info->si_code <= 0 || place >= kPage * kPages) return pass_on(number, info, context);
  greg_t* registers = as<ucontext_t>(context).uc_mcontext.gregs;
  auto store = decode(registers);
  if (!store) violation("doorbell access is not a plain 64-bit store", "fi_cxi_ext.h, inferred");
  int saved = errno;
  ring(place, store->value);
  errno = saved;
  registers[REG_RIP] += store->instruction_length;
}

// Repeated for each doorbell, since MPI libraries and Python install handlers of their own.
void install_handler() {
  struct sigaction current;
  sigaction(SIGSEGV, nullptr, &current);
  if (current.sa_sigaction == on_fault) return;
  displaced = current;
  struct sigaction action{};
  action.sa_sigaction = on_fault;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGSEGV, &action, nullptr);
}

}  // namespace

void* map_doorbell(Counter& counter) {
  if (!arena) {
    void* mapped = mmap(nullptr, kPage * kPages, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) give_up("no address space for doorbells");
    arena = static_cast<char*>(mapped);
  }
  install_handler();
  for (size_t tried = 0; tried < kPages; ++tried) {
    size_t page = next_page++ % kPages;
    if (owners[page]) continue;
    owners[page] = &counter;
    return arena + page * kPage;
  }
  give_up("too many doorbells");
}

void unmap_doorbell(void* page) { owners[(static_cast<char*>(page) - arena) / kPage] = nullptr; }

}  // namespace cxi_model
