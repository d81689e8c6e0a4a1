#include "autotune/worker_image.h"

asm(".pushsection .rodata\n"
    ".hidden tc_worker_begin, tc_worker_end\n"
    "tc_worker_begin: .incbin \"" TC_WORKER_PATH
    "\"\n"
    "tc_worker_end:\n"
    ".popsection");

extern "C" __attribute__((visibility("hidden"))) const char tc_worker_begin[], tc_worker_end[];

namespace tc::autotune {

std::string_view worker_image() { return {&tc_worker_begin[0], &tc_worker_end[0]}; }

}  // namespace tc::autotune
