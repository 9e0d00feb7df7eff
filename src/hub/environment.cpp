#include "hub/environment.h"

#include <algorithm>
#include <fstream>

#include "core/text.h"
#include "mutoscope/error.h"
#include "platform/machine.h"

namespace mutoscope::hub {
namespace {

bool is_true(const std::string& value) {
  const std::string word = ascii_lowercase(value);
  return word == "1" || word == "on" || word == "yes" || word == "true";
}

std::string with_home(const std::string& path) {
  return path.starts_with("~/") ? environment_variable("HOME") + path.substr(1) : path;
}

// Empty if the user has no home.
std::string home() {
  if (const std::string chosen = environment_variable("HF_HOME"); !chosen.empty()) return with_home(chosen);
  if (const std::string cache = environment_variable("XDG_CACHE_HOME"); !cache.empty()) return cache + "/huggingface";
  return environment_variable("HOME").empty() ? "" : with_home("~/.cache/huggingface");
}

std::string saved_token() {
  std::string path = with_home(environment_variable("HF_TOKEN_PATH"));
  if (path.empty() && !home().empty()) path = home() + "/token";
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

}  // namespace

std::string first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (std::string value = environment_variable(name); !value.empty()) return value;
  }
  return "";
}

std::string cache_root() {
  if (const std::string chosen = first_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}); !chosen.empty())
    return with_home(chosen);
  if (home().empty()) throw InputError("there is no home folder to download into. Set HF_HOME");
  return home() + "/hub";
}

std::string endpoint() {
  std::string address = environment_variable("HF_ENDPOINT");
  if (address.empty()) return "https://huggingface.co";
  address.erase(address.find_last_not_of('/') + 1);
  if (!address.starts_with("https://") && !address.starts_with("http://"))
    throw InputError(concat("HF_ENDPOINT is ", quote(address), ", but must be an address that starts with https://"));
  return address;
}

std::string token() {
  if (is_true(environment_variable("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) return "";
  std::string word;
  std::istringstream(first_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})) >> word;
  return word.empty() ? saved_token() : word;
}

bool is_offline() { return is_true(first_variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})); }

int64_t timeout() {
  int64_t seconds = 0;
  std::istringstream(environment_variable("HF_HUB_DOWNLOAD_TIMEOUT")) >> seconds;
  return seconds > 0 ? std::min<int64_t>(seconds, 3600) : 10;
}

}  // namespace mutoscope::hub
