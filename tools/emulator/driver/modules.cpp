// Modules are shared objects from the stand-in nvcc, loaded from the image that the binary embeds.
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "driver.h"

namespace emulator {

Status load_module(Module** module, const char* image) {
  if (memcmp(image, ELFMAG, SELFMAG)) {
    return refuse(INVALID_IMAGE, "these kernels are for a real card: build under scripts/emulate");
  }
  Elf64_Ehdr header;
  memcpy(&header, image, sizeof header);
  // The linker puts the section table last.
  ssize_t bytes = header.e_shoff + header.e_shnum * header.e_shentsize;
  int file = memfd_create("kernels", MFD_CLOEXEC);
  if (write(file, image, bytes) != bytes) return OUT_OF_MEMORY;
  std::string path = "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(file);
  void* library = dlopen(path.c_str(), RTLD_NOW);
  if (!library) return refuse(INVALID_IMAGE, "%s", dlerror());

  link_map* loaded;
  dlinfo(library, RTLD_DI_LINKMAP, &loaded);
  *module = new Module{path, reinterpret_cast<const char*>(loaded->l_addr), 0, {}};
  auto* segments = reinterpret_cast<const Elf64_Phdr*>(image + header.e_phoff);
  for (int k = 0; k < header.e_phnum; k++) {
    if (segments[k].p_type == PT_TLS) (*module)->static_shared_bytes = segments[k].p_memsz;
  }
  auto* kernel = *static_cast<const Kernel**>(dlsym(library, "emulator_kernels"));
  for (; kernel; kernel = kernel->next) (*module)->functions.push_back({kernel, *module});
  return SUCCESS;
}

// The source lines of an instruction, innermost first.
std::string describe_code(const Module& module, const char* instruction) {
  char text[512];
  snprintf(text, sizeof text, "addr2line -ise %s %zx", module.path.c_str(),
           size_t(instruction - module.base));
  std::string lines;
  if (FILE* output = popen(text, "r")) {
    while (fscanf(output, "%511s%*[^\n]", text) == 1) lines += std::string(" at ") + text;
    pclose(output);
  }
  return lines;
}

}  // namespace emulator
