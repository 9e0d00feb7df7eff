#include "formats/ffmpeg.h"

#include "core/machine.h"
#include "core/module.h"
#include "core/text.h"
#include "formats/process.h"
#include "mutoscope/error.h"

namespace mutoscope {

std::string find_ffmpeg() {
  if (const std::string chosen = environment_variable("MUTOSCOPE_FFMPEG"); !chosen.empty()) {
    if (std::string program = find_program(chosen); !program.empty()) return program;
    throw InputError(
        concat("MUTOSCOPE_FFMPEG is ", quote(chosen), ", but there is no ffmpeg there. Correct or unset it"));
  }
  for (const std::string& name : {std::string("ffmpeg"), beside_library("ffmpeg")}) {
    if (std::string program = find_program(name); !program.empty()) return program;
  }
  throw InputError(
      "ffmpeg is not on PATH. Install it, or name it in MUTOSCOPE_FFMPEG. Only .safetensors files do without it");
}

std::vector<std::string> ffmpeg_command(const std::string& arguments) {
  std::vector<std::string> command{find_ffmpeg()};
  std::istringstream words(arguments);
  for (std::string word; words >> word;) command.push_back(word);
  return command;
}

}  // namespace mutoscope
