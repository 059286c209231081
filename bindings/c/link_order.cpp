// Lets a program link this library before or after MPI.
//
// The loader binds each MPI call to the first library that defines it. If that is MPI itself, we
// would never see MPI_Init or a new communicator. Build systems do link in that order, so when this
// library is loaded it rebinds those calls, as if it had come before MPI.
#include <dlfcn.h>
#include <link.h>
#include <mpi.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace ms::c {
namespace {

// An object that the loader has mapped, such as the program or a library.
class LoadedObject {
 public:
  explicit LoadedObject(const dl_phdr_info& info)
      : base_(info.dlpi_addr), segments_(info.dlpi_phdr, info.dlpi_phnum) {}

  // Calls `use(name, slot)` for each relocated slot that holds the address of an imported function.
  template <class Use>
  void each_import(Use use) const {
    const auto* symbols = table<ElfW(Sym)>(DT_SYMTAB);
    const auto* names = table<char>(DT_STRTAB);
    for (const auto& [kind, size] : {std::pair(DT_JMPREL, DT_PLTRELSZ), {DT_RELA, DT_RELASZ}}) {
      const auto* first = table<ElfW(Rela)>(kind);
      if (first == nullptr) continue;
      for (const auto& relocation : std::span(first, entry(size) / sizeof(ElfW(Rela)))) {
        const auto& symbol = symbols[ELF64_R_SYM(relocation.r_info)];
        if (symbol.st_name == 0 || relocation.r_addend != 0) continue;
        use(names + symbol.st_name, at<void*>(base_ + relocation.r_offset));
      }
    }
  }

  // Skips a slot in a read-only segment, which only an object with text relocations has.
  void write(void** slot, void* function) const {
    const auto address = reinterpret_cast<std::uintptr_t>(slot);
    const std::uintptr_t page = sysconf(_SC_PAGESIZE);
    bool is_data = false;
    bool is_protected = false;
    for (const auto& segment : segments_) {
      const std::uintptr_t begin = base_ + segment.p_vaddr;
      const std::uintptr_t end = begin + segment.p_memsz;
      if (address < begin || address >= end) continue;
      is_data |= segment.p_type == PT_LOAD && (segment.p_flags & PF_W) != 0;
      is_protected |= segment.p_type == PT_GNU_RELRO && address < end / page * page;
    }
    void* pages = at<void>(address / page * page);
    if (!is_data || (is_protected && mprotect(pages, page, PROT_READ | PROT_WRITE) != 0)) return;
    *slot = function;
    if (is_protected) mprotect(pages, page, PROT_READ);
  }

 private:
  template <class T>
  static T* at(std::uintptr_t address) {
    return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
  }

  [[nodiscard]] std::uintptr_t entry(int tag) const {
    for (const auto& segment : segments_) {
      if (segment.p_type != PT_DYNAMIC) continue;
      for (auto* next = at<ElfW(Dyn)>(base_ + segment.p_vaddr); next->d_tag != DT_NULL; ++next) {
        if (next->d_tag == tag) return next->d_un.d_val;
      }
    }
    return 0;
  }

  // The loader has added the base address to the dynamic entries of most objects, but not of all.
  template <class T>
  [[nodiscard]] const T* table(int tag) const {
    const std::uintptr_t address = entry(tag);
    return at<const T>(address != 0 && address < base_ ? base_ + address : address);
  }

  std::uintptr_t base_;
  std::span<const ElfW(Phdr)> segments_;
};

Dl_info object_of(void* address) {
  Dl_info object{};
  dladdr(address, &object);
  return object;
}

// Returns the base address of the first loaded object that defines the function.
void* first_with(const char* name) { return object_of(dlsym(RTLD_DEFAULT, name)).dli_fbase; }

[[gnu::constructor]] void come_before_mpi() {
  // If these differ, either we come first, or a profiler does and would miss MPI_Init if we rebound
  // it. Darshan defines both names, and so does not stop us.
  if (first_with("MPI_Init") != first_with("PMPI_Init")) return;
  int is_running = 0;
  PMPI_Initialized(&is_running);
  if (is_running != 0) return;

  const Dl_info self = object_of(reinterpret_cast<void*>(&object_of));
  void* const library = dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE);
  if (library == nullptr) return;
  // The loader holds a lock while it lists the objects, so they are patched afterwards.
  std::vector<LoadedObject> objects;
  const auto note = [](dl_phdr_info* info, std::size_t, void* list) {
    static_cast<std::vector<LoadedObject>*>(list)->emplace_back(*info);
    return 0;
  };
  dl_iterate_phdr(note, &objects);
  for (const LoadedObject& object : objects) {
    object.each_import([&](const char* name, void** slot) {
      if (!std::string_view(name).starts_with("MPI_")) return;
      void* ours = dlsym(library, name);
      if (object_of(ours).dli_fbase == self.dli_fbase) object.write(slot, ours);
    });
  }
}

}  // namespace
}  // namespace ms::c
