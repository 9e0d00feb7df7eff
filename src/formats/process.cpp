#include "formats/process.h"

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "core/stop.h"
#include "core/text.h"
#include "mutoscope/error.h"
#include "platform/file_names.h"
#include "platform/machine.h"

namespace mutoscope {
namespace {

Descriptor temporary_file() {
  Descriptor file = Descriptor::temporary();
  if (!file) throw RunError("there is no room for a program's output: " + system_message(errno));
  return file;
}

Descriptor opened_anew(const File& file) {
  Descriptor source = Descriptor::open(file.name(), Descriptor::Mode::read);
  if (!source) file.refuse("can't be read: " + system_message(errno));
  return source;
}

}  // namespace

std::vector<std::string> find_programs(std::string_view name) {
  std::vector<std::string> programs;
  std::istringstream folders(name.find('/') == std::string::npos ? environment_variable("PATH") : ".");
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::error_code error;
    const std::filesystem::path path = std::filesystem::absolute(std::filesystem::path(folder) / name, error);
    if (std::filesystem::is_regular_file(path, error) && may_execute(path)) programs.push_back(path);
  }
  return programs;
}

File output_of(const std::vector<std::string>& command, const File& input, const std::stop_token& stop) {
  const Descriptor output = temporary_file();
  Process(command, opened_anew(input), output, stop).finish();
  return File::open(output.path());
}

Process::Process(const std::vector<std::string>& command, const std::string& working_folder, std::stop_token stop)
    : name_(command.at(0)),
      stop_(std::move(stop)),
      input_(std::in_place),
      log_(temporary_file()),
      child_(command, working_folder, {input_->take_reading_end(), log_, log_}) {}

Process::Process(const std::vector<std::string>& command, const Descriptor& input, const Descriptor& output,
                 std::stop_token stop)
    : name_(command.at(0)),
      stop_(std::move(stop)),
      log_(temporary_file()),
      child_(command, "/", {input, output, log_}) {}

Process::Process(const std::vector<std::string>& command, const File& input, std::stop_token stop)
    : name_(command.at(0)),
      stop_(std::move(stop)),
      output_(std::in_place),
      log_(temporary_file()),
      child_(command, "/", {opened_anew(input), output_->take_writing_end(), log_}) {}

size_t Process::read(std::span<std::byte> bytes) {
  size_t done = 0;
  // Another child may hold the pipe open, if this process has forked, so the program's exit ends the output too.
  for (bool has_exited = false; done < bytes.size();) {
    throw_if_stopped(stop_);
    const std::optional<size_t> count = output_.value().try_read(bytes.subspan(done));
    if (!count || (*count == 0 && has_exited)) {
      finish();
      break;
    }
    if (*count == 0) has_exited = child_.try_wait().has_value();
    done += *count;
  }
  return done;
}

void Process::write(std::string_view bytes) {
  while (!bytes.empty()) {
    throw_if_stopped(stop_);
    const std::optional<size_t> written = input_.value().try_write(bytes);
    if (!written) {
      finish();
      throw RunError(name_ + " stopped reading before the end");
    }
    bytes.remove_prefix(*written);
  }
}

void Process::finish() {
  if (input_) input_->close();
  std::optional<Child::Exit> exit;
  while (!(exit = child_.try_wait())) throw_if_stopped(stop_);
  if (exit->by_signal) throw RunError(concat(name_, " was killed by signal ", exit->code, complaint()));
  if (exit->code != 0) throw RunError(concat(name_, " failed with status ", exit->code, complaint()));
}

std::string Process::log() const {
  std::string text(std::min<int64_t>(log_.status().value_or(FileStatus()).size, 1 << 16), '\0');
  return log_.read_at(0, std::as_writable_bytes(std::span(text))) ? text : "";
}

// The first line has the cause; later ones have its consequences.
std::string Process::complaint() const {
  const std::string start = log().substr(0, 1024);
  return start.empty() ? "" : ": " + quote(start.substr(0, start.find('\n')));
}

}  // namespace mutoscope
