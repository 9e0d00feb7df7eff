#include "prompts.h"

#include <filesystem>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>

#include "api/one_job.h"
#include "core/text.h"
#include "progress.h"
#include "report.h"

namespace mutoscope::cli {
namespace {

// Some tokenizers keep a carriage return, so the same words saved on Windows would give another video.
std::string with_unix_line_ends(std::string_view text) {
  std::string lines;
  for (size_t i = 0; i < text.size(); ++i) {
    if (!text.substr(i).starts_with("\r\n")) lines += text[i] == '\r' ? '\n' : text[i];
  }
  return lines;
}

}  // namespace

// The file is read as a stream, so that it may be a pipe.
std::string read_prompt_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text(size_t{3} << 20, '\0');
  if (file) file.read(text.data(), std::ssize(text));
  if (!file.is_open() || file.bad()) throw InputError(concat(path, ": can't be read: ", system_message(errno)));
  const bool is_cut = file.gcount() == std::ssize(text);
  text.resize(file.gcount());
  if (text.find('\0') != std::string::npos || text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    throw InputError(path + ": is UTF-16 or not text. Save it as UTF-8");
  }
  if (is_cut) throw InputError(path + ": is over a megabyte long. Shorten it");
  if (without_byte_order_mark(text).find_first_not_of(" \t\r\n") == std::string::npos) {
    throw InputError(path + ": is empty. Write the prompt in it, or pass -p \"\" if you mean none");
  }
  return with_unix_line_ends(without_byte_order_mark(text));
}

// A launcher gives its standard input to rank 0 alone. The file may be a pipe, so it is read only once.
void take_prompt_file(Arguments& arguments) {
  if (arguments.prompt_file.empty() || !arguments.typed.insert("prompt").second) return;
  arguments.request.prompt = first_ranks_text(*arguments.launch.world->everyone(),
                                              arguments.leads() ? read_prompt_file(arguments.prompt_file) : "");
}

void check_not_a_source(const Arguments& arguments, const std::string& output) {
  for (const std::string& source : {arguments.prompt_file, arguments.from}) {
    if (std::error_code error; std::filesystem::equivalent(source, output, error))
      throw InputError(output + ": can't be written: it is one of the inputs. Choose another output");
  }
}

// Each rank would draw a seed of its own.
Request with_prompt_and_seed(Arguments arguments) {
  if (arguments.launch.planned_ranks && !arguments.dry_run)
    throw InputError("--ranks is for --dry-run. To run on several ranks, start `mpirun -n N mutoscope ...`");
  Request& request = arguments.request;
  check_not_a_source(arguments, request.output);
  take_prompt_file(arguments);
  request.seed = std::stoull(first_ranks_text(*arguments.launch.world->everyone(), std::to_string(request.seed)));
  return request;
}

int rewrite(const Arguments& arguments, const std::stop_token& stop) {
  const Request request = with_prompt_and_seed(arguments);
  if (!arguments.has_prompt && arguments.prompt_file.empty() && !arguments.dry_run)
    throw InputError("a prompt is needed, as in -p \"a cat\"");
  ProgressBar bar(arguments.leads());
  const OneJob job{arguments.options, arguments.launch, bar.observer(stop), arguments.dry_run};
  const Rewritten result = rewrite_once(job, request, {arguments.raw, request.output}, bar.observer(stop));
  bar.clear();
  if (!arguments.leads()) return 0;
  const Report& report = result.report;
  if (arguments.verbose && !arguments.dry_run) print_needs(std::cerr, report, arguments.launch.size_unit);
  if (arguments.profile && !arguments.dry_run) print_profile(std::cerr, arguments, report);
  if (arguments.json) {
    nlohmann::ordered_json object = costs_of(report);
    object["settings"] = {{"model", request.rewriter},
                          {"prompt", request.prompt},
                          {"raw", arguments.raw},
                          {"max_tokens", request.max_tokens.value_or(kUsualMaxTokens)},
                          {"temperature", result.rule.temperature},
                          {"top_k", result.rule.top_k},
                          {"top_p", result.rule.top_p},
                          {"seed", request.seed},
                          {"backend", report.backend},
                          {"type", report.type}};
    if (!arguments.dry_run)
      object.update({{"text", result.text}, {"prompt_tokens", result.prompt_tokens}, {"tokens", result.tokens}});
    print_json(object);
  } else if (arguments.dry_run) {
    print_needs(std::cout, report, arguments.launch.size_unit);
  } else {
    std::cout << result.text << '\n';
  }
  return 0;
}

}  // namespace mutoscope::cli
