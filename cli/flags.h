#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <optional>
#include <string>
#include "settings/job_form.h"
#include "settings/table.h"
#include "values.h"

namespace mutoscope::cli {

// Flags adds one command's flags, under headings.
class Flags {
 public:
  // The name of each row that the user types goes into `typed`.
  Flags(CLI::App& command, RowNames& typed) : command_(command), typed_(typed) {
    // A script may repeat a flag to override it.
    command.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  }

  void heading(const char* title) { command_.option_defaults()->group(title); }

  using Reader = std::function<void(const std::string& flag, const std::string& text)>;

  CLI::Option* add(const std::string& names, const std::string& value, const std::string& help, const Reader& read) {
    const std::string flag = names.substr(names.rfind(',') + 1);
    return command_.add_option_function<std::string>(
                       names, [=](const std::string& text) { read(flag, text); }, help)
        ->type_name(value);
  }

  template <typename Target>
  CLI::Option* text(const std::string& names, const char* value, Target& target, const char* help) {
    return add(names, value, help, [&target](const std::string&, const std::string& text) { target = text; });
  }

  CLI::Option* path(const std::string& names, std::string& target, const char* help) {
    return add(names, "FILE", help, [&target](const std::string& flag, const std::string& text) {
      if (text.empty()) throw InputError(flag + " is empty. Give it a file's name");
      target = text;
    });
  }

  template <typename Number>
  CLI::Option* number(const std::string& names, std::optional<Number>& target, const char* help) {
    return add(names, std::is_integral_v<Number> ? "N" : "X", help,
               [&target](const std::string& flag, const std::string& text) { target = number_in<Number>(flag, text); });
  }

  void flag(const std::string& names, bool& target, const std::string& help) {
    command_.add_flag_callback(names, [&target] { target = true; }, help);
  }

  // `rows` adds the flags of the named rows of the settings table, under the current heading.
  void rows(std::initializer_list<std::string_view> names, Request& request);
  void rows(std::initializer_list<std::string_view> names, Options& options);
  // `group` adds all the rows of a group, under its own heading. If `request` is null, it adds only the options.
  void group(SettingGroup group, Request* request, Options& options);

  CLI::Option* option(const std::string& flag) { return command_.get_option(flag); }

  CLI::Option* files(std::vector<std::string>& target, const char* help) {
    return command_.add_option("files", target, help)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
        ->type_name("FILE");
  }

  // An ignored flag appears in stable-diffusion.cpp's documented commands, and changes nothing here.
  void ignored(const std::string& names) { command_.add_flag(names)->group(""); }

 private:
  template <typename Owner>
  void row(const Row<Owner>& row, Owner& owner);

  CLI::App& command_;
  RowNames& typed_;
};

}  // namespace mutoscope::cli
