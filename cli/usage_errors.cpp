#include "usage_errors.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "core/nearest.h"
#include "core/text.h"
#include "mutoscope/error.h"
#include "other_names.h"
#include "settings/checks.h"

namespace mutoscope::cli {
namespace {

std::string see_help_of(const CLI::App& command) {
  const std::string path = path_of(command);
  return concat("See `mutoscope ", path, path.empty() ? "" : " ", "--help`");
}

// `meant` may be empty.
[[noreturn]] void refuse_usage(const CLI::App& command, const std::string& cause, const std::string& meant = "") {
  throw InputError(concat(cause, meant.empty() ? ". " : ". Did you mean " + meant + "? ", see_help_of(command)));
}

// The result has every command under `parent`, at any depth, with the nearer ones first.
std::vector<const CLI::App*> commands_under(const CLI::App& parent) {
  std::vector<const CLI::App*> commands = parent.get_subcommands({});
  for (size_t i = 0; i < commands.size(); ++i)
    std::ranges::copy(commands[i]->get_subcommands({}), std::back_inserter(commands));
  return commands;
}

// Word processors turn two hyphens into one long dash.
std::string with_plain_dashes(std::string word) {
  for (const std::string_view dash : {"\u2013", "\u2014"}) {
    if (word.starts_with(dash)) word.replace(0, dash.size(), "--");
  }
  return word;
}

std::string letters_of(const std::string& name) {
  std::string letters = ascii_lowercase(with_plain_dashes(name));
  std::erase_if(letters, [](char c) { return c == '-' || c == '_'; });
  return letters;
}

bool looks_like_a_flag(const std::string& word) {
  return word.size() > 1 && word[0] == '-' && word.find_first_of("0123456789. !") != 1;
}

const CLI::Option* flag_named(const CLI::App& command, const std::string& flag) {
  const auto options = command.get_options([&flag](const CLI::Option* option) {
    return flag.starts_with("--") ? option->check_lname(flag.substr(2)) : option->check_sname(flag.substr(1));
  });
  return options.empty() ? nullptr : options[0];
}

// A Vocabulary has all the names by which a user might mean one of a command's flags.
class Vocabulary {
 public:
  explicit Vocabulary(const CLI::App& command) {
    for (const CLI::Option* option : command.get_options()) {
      for (const std::string& name : option->get_lnames()) add(name, "--" + name);
      for (const std::string& name : option->get_snames()) add(name, "-" + name);
    }
    own_count_ = std::ssize(names_);
    for (const auto& [typed, ours, advice] : other_names_of_flags()) {
      if (flag_named(command, ours) != nullptr) add(typed, advice.empty() ? ours : advice);
    }
  }

  // Both methods give the flag to suggest, or an empty string.
  std::string same_as(const std::string& typed) const {
    const auto found = std::ranges::find(names_, letters_of(typed));
    return found == names_.end() ? "" : meanings_[found - names_.begin()];
  }
  std::string close_to(const std::string& typed) const {
    const std::string letters = letters_of(typed);
    // The start of one of our own flags comes before anything that only resembles another tool's.
    std::optional<std::string> name = nearest(letters, {names_.begin(), names_.begin() + own_count_});
    if (!name || !name->starts_with(letters)) name = nearest(letters, names_);
    return name ? same_as(*name) : "";
  }

 private:
  void add(const std::string& name, std::string meaning) {
    names_.push_back(letters_of(name));
    meanings_.push_back(std::move(meaning));
  }

  std::vector<std::string> names_;
  std::vector<std::string> meanings_;
  int64_t own_count_ = 0;  // The command's own flags come first.
};

[[noreturn]] void refuse_flag(const CLI::App& program, const CLI::App& command, const std::string& flag) {
  const Vocabulary own(command);
  const std::string path = path_of(command);
  const std::string cause = concat(quote(flag), " is not a flag of `", path.empty() ? "mutoscope" : path, "`");
  if (const std::string meant = own.same_as(flag); !meant.empty()) refuse_usage(command, cause, meant);
  // The flag's owners are the commands that have it as typed, or else under the name that it stands for.
  std::string theirs;
  std::vector<std::string> owners;
  for (const CLI::App* other : commands_under(program)) {
    if (flag.starts_with('-') && flag_named(*other, flag) != nullptr) theirs = flag;
  }
  for (const CLI::App* other : commands_under(program)) {
    if (theirs.empty()) theirs = Vocabulary(*other).same_as(flag);
    if (!theirs.empty() && flag_named(*other, theirs) != nullptr) owners.push_back("`" + path_of(*other) + "`");
  }
  if (owners.empty()) refuse_usage(command, cause, own.close_to(flag));
  const bool lacks_command = !command.get_subcommands({}).empty();
  refuse_usage(command,
               concat(cause, ". ", theirs, lacks_command ? " goes after " : " belongs to ",
                      listed_with_or({owners.begin(), owners.end()})),
               lacks_command ? "" : own.close_to(flag));
}

[[noreturn]] void refuse_command(const CLI::App& program, const CLI::App& parent, const std::string& word) {
  std::vector<const CLI::App*> commands = commands_under(parent);
  if (&parent != &program) std::ranges::copy(commands_under(program), std::back_inserter(commands));
  std::vector<std::string> names;
  std::vector<std::string> meanings;
  const auto add = [&](const std::string& name, const std::string& meaning) {
    names.push_back(name);
    meanings.push_back(concat("`mutoscope ", meaning, "`"));
  };
  const std::vector<OtherName> habits = other_names_of_commands();
  for (const CLI::App* command : commands) {
    add(command->get_name(), path_of(*command));
    for (const OtherName& habit : habits) {
      if (habit.ours == command->get_name()) add(habit.typed, path_of(*command));
    }
  }
  add("help", concat(path_of(parent), &parent == &program ? "" : " ", "--help"));
  add("version", "--version");
  const std::optional<std::string> name = nearest(word, names);
  if (name)
    refuse_usage(parent, quote(word) + " is not a command", meanings[std::ranges::find(names, *name) - names.begin()]);
  if (&parent == &program && word.find(' ') != std::string::npos)
    refuse_usage(parent, quote(word) + " is not a command", "`mutoscope generate -p PROMPT`");
  throw InputError(concat(quote(word), " is not a command, and ", ask_for_a_command(parent)));
}

// A WordChecker walks along the command line as CLI11 will.
class WordChecker {
 public:
  WordChecker(const CLI::App& program, std::span<char* const> words)
      : program_(program), command_(&program), words_(words.begin(), words.end()) {}

  void check() {
    if (asks_for_help()) return;
    for (; at_ < words_.size() && words_[at_] != "--"; ++at_) {
      const std::string& word = words_[at_];
      if (looks_like_a_flag(word)) {
        check_flag(word);
      } else if (command_->get_subcommands({}).empty()) {
        check_positional(word);
      } else {
        const auto named = command_->get_subcommands([&word](const CLI::App* one) { return one->check_name(word); });
        if (named.empty()) refuse_command(program_, *command_, word);
        command_ = named[0];
      }
    }
  }

 private:
  bool is_number_at(size_t i) const {
    return i < words_.size() && !words_[i].empty() && words_[i].find_first_not_of("0123456789") == std::string::npos;
  }

  // In other programs, -h 480 is a height.
  bool asks_for_help() const {
    for (size_t i = 0; i < words_.size(); ++i) {
      if (words_[i] == "--help" || words_[i] == "-help" || (words_[i] == "-h" && !is_number_at(i + 1))) return true;
    }
    return false;
  }

  int64_t room_for_positionals() const {
    int64_t room = 0;
    for (const CLI::Option* option : command_->get_options())
      room += option->get_positional() ? option->get_items_expected_max() : 0;
    return room - positionals_;
  }

  void check_flag(const std::string& word) {
    const bool is_long = word.starts_with("--");
    const std::string name = word.substr(0, word.find('='));
    const std::string flag = is_long ? name : word.substr(0, 2);
    const CLI::Option* option = flag_named(*command_, flag);
    if (option == nullptr || (!is_long && is_a_long_flag(name, *option))) refuse_flag(program_, *command_, name);
    if (word == "-h" && flag_named(*command_, "-H") != nullptr) refuse_usage(*command_, "-h is the help", "-H");
    last_ = option;
    if (option->get_items_expected_min() == 0 || word != flag) return;
    if (++at_ == words_.size()) refuse_usage(*command_, concat(flag, " needs a value"));
  }

  // A value may touch its short flag, as in -t4, so -steps is a mistake only because it reads like a long flag.
  bool is_a_long_flag(const std::string& name, const CLI::Option& option) const {
    if (name.size() < 4 || name.find_first_of("./ ") != std::string::npos) return false;
    const Vocabulary own(*command_);
    if (!own.same_as(name).empty() || option.get_items_expected_min() == 0) return true;
    const bool has_a_value_too = at_ + 1 < words_.size() && !looks_like_a_flag(words_[at_ + 1]);
    return has_a_value_too && room_for_positionals() == 0 && !own.close_to(name).empty();
  }

  void check_positional(const std::string& word) {
    if (last_ != nullptr && last_->get_items_expected_max() > 1) return;
    if (room_for_positionals() > 0) {
      ++positionals_;
      return;
    }
    const std::string name = word.substr(0, word.find('='));
    const bool is_dressed_as_a_flag = name != word || with_plain_dashes(word) != word;
    if (is_dressed_as_a_flag && !Vocabulary(*command_).same_as(name).empty()) refuse_flag(program_, *command_, name);

    std::string text = word;
    for (size_t i = at_ + 1; i < words_.size() && !looks_like_a_flag(words_[i]); ++i) text += " " + words_[i];
    const std::string cause = quote(text) + " was not expected";
    const std::string flag = last_ == nullptr ? "" : last_->get_name();
    if (last_ != nullptr && last_->get_items_expected_max() == 0 &&
        (word == "true" || word == "false" || is_number_at(at_)))
      refuse_usage(*command_, concat(cause, ", since ", flag, " takes no value"));
    if (last_ != nullptr && looks_like_a_flag(words_[at_ - 1]) && last_->get_items_expected_max() > 0 && at_ > 1 &&
        flag_named(*command_, words_[at_ - 1]) != nullptr)
      refuse_usage(*command_, concat(flag, " needs a value, but ", quote(words_[at_ - 1]), " follows it"));
    if (last_ != nullptr && last_->get_type_name().ends_with("TEXT"))
      refuse_usage(*command_, concat(cause, ". Put the whole text of ", flag, " in quotes"));
    const auto gives_prompt = [](const std::string& one) { return one == "-p" || one.starts_with("--prompt"); };
    if (flag_named(*command_, "--prompt") != nullptr && std::ranges::none_of(words_, gives_prompt))
      refuse_usage(*command_, concat(cause, ". A prompt needs -p, as in -p ", quote(text)));
    refuse_usage(*command_, cause);
  }

  const CLI::App& program_;
  const CLI::App* command_;
  std::vector<std::string> words_;
  size_t at_ = 0;
  int64_t positionals_ = 0;
  const CLI::Option* last_ = nullptr;  // This is the latest flag.
};

}  // namespace

std::string path_of(const CLI::App& command) {
  const CLI::App* parent = command.get_parent();
  if (parent == nullptr) return "";
  return parent->get_parent() == nullptr ? command.get_name() : path_of(*parent) + " " + command.get_name();
}

void check_words(const CLI::App& program, std::span<char* const> words) { WordChecker(program, words).check(); }

std::string explain(const CLI::ParseError& error, const CLI::App& program) {
  const CLI::App* command = &program;
  while (!command->get_subcommands().empty()) command = command->get_subcommands()[0];
  if (!command->get_subcommands({}).empty() && error.get_name() == "RequiredError") return ask_for_a_command(*command);
  std::string_view cause = error.what();
  if (cause.starts_with("mutoscope: ")) cause.remove_prefix(cause.find(' ') + 1);
  return concat(cause, ". ", see_help_of(*command));
}

std::string ask_for_a_command(const CLI::App& parent) {
  std::vector<std::string_view> names;
  for (const CLI::App* command : parent.get_subcommands({})) names.emplace_back(command->get_name());
  return concat("a command is needed: ", listed_with_or(names), ". ", see_help_of(parent));
}

}  // namespace mutoscope::cli
