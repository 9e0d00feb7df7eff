#include "formats/ffmpeg.h"

#include <algorithm>
#include <filesystem>

#include "core/text.h"
#include "formats/process.h"
#include "mutoscope/error.h"
#include "platform/machine.h"
#include "platform/module.h"

namespace mutoscope {

namespace fs = std::filesystem;

std::vector<std::string> find_ffmpegs() {
  if (const std::string chosen = environment_variable("MUTOSCOPE_FFMPEG"); !chosen.empty()) {
    if (const std::vector<std::string> found = find_programs(chosen); !found.empty()) return {found[0]};
    throw InputError(
        concat("MUTOSCOPE_FFMPEG is ", quote(chosen), ", but there is no ffmpeg there. Correct or unset it"));
  }
  std::vector<std::string> programs;
  for (const std::string& name : {std::string("ffmpeg"), beside_library("ffmpeg")}) {
    for (const std::string& program : find_programs(name)) {
      std::error_code error;
      const auto is_the_same = [&](const std::string& other) { return fs::equivalent(program, other, error); };
      if (std::ranges::none_of(programs, is_the_same)) programs.push_back(program);
    }
  }
  if (!programs.empty()) return programs;
  throw InputError(
      "ffmpeg is not on PATH. Install it, or name it in MUTOSCOPE_FFMPEG. Only .safetensors files do without it");
}

std::string first_working_ffmpeg(const std::function<void(const std::string& ffmpeg)>& use) {
  std::exception_ptr first_error;
  for (const std::string& ffmpeg : find_ffmpegs()) {
    try {
      use(ffmpeg);
      return ffmpeg;
    } catch (const RunError&) {
      if (!first_error) first_error = std::current_exception();
    }
  }
  std::rethrow_exception(first_error);
}

std::string find_ffprobe() {
  std::vector<std::string> names;
  for (const std::string& ffmpeg : find_ffmpegs()) {
    std::error_code error;
    names.push_back(fs::canonical(ffmpeg, error).replace_filename("ffprobe"));
  }
  names.emplace_back("ffprobe");
  for (const std::string& name : names) {
    if (const std::vector<std::string> found = find_programs(name); !found.empty()) return found[0];
  }
  return "";
}

std::vector<std::string> command_of(const std::string& program, const std::string& arguments) {
  std::vector<std::string> command{program};
  std::istringstream words(arguments);
  for (std::string word; words >> word;) command.push_back(word);
  return command;
}

}  // namespace mutoscope
