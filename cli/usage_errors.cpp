#include "usage_errors.h"

#include "core/text.h"
#include "settings/checks.h"

namespace mutoscope::cli {

std::string explain(const CLI::ParseError& error, const CLI::App& program) {
  std::string command;
  for (const CLI::App* level = &program; !level->get_subcommands().empty(); level = level->get_subcommands()[0]) {
    command += level->get_subcommands()[0]->get_name() + " ";
  }
  std::string_view cause = error.what();
  if (cause.starts_with("mutoscope: ")) cause.remove_prefix(cause.find(' ') + 1);
  return concat(cause, ". See `mutoscope ", command, "--help`");
}

std::string ask_for_a_command(const CLI::App& parent) {
  std::vector<std::string_view> names;
  for (const CLI::App* command : parent.get_subcommands({})) names.emplace_back(command->get_name());
  return concat("a command is needed: ", listed_with_or(names), ". See `mutoscope --help`");
}

}  // namespace mutoscope::cli
