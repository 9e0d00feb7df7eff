#include "model_files/demos/files.h"

namespace mutoscope {

extern "C" void mutoscope_demo_files(bool causal, std::span<const EmbeddedFile>& files) {
  files = causal ? causal_demo_files() : demo_files();
}

}  // namespace mutoscope
