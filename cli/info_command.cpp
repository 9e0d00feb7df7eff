#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>

#include "commands.h"
#include "core/text.h"
#include "families/registry.h"
#include "model_files/demo.h"
#include "model_files/describe.h"
#include "output/output.h"
#include "report.h"
#include "settings/record.h"
#include "text/unicode.h"

namespace mutoscope::cli {
namespace {

using nlohmann::ordered_json;

// Control characters are escaped, so that someone else's file can't steer the terminal or forge a line.
std::string printable(const std::string& text) {
  std::string shown;
  for (const auto& [code, bytes] : unicode::characters(text)) {
    if (code == '\n') {
      shown += "\\n";
    } else if (code < ' ' || (code >= 0x7f && code < 0xa0)) {
      shown += concat("\\u", std::hex, std::setfill('0'), std::setw(4), uint32_t{code});
    } else {
      shown += bytes;
    }
  }
  return shown;
}

void print_line(const std::string& key, const ordered_json& value) {
  std::cout << std::left << std::setw(21) << printable(key) << ' '
            << printable(value.is_string() ? value.get<std::string>() : value.dump()) << '\n';
}

void print_record(const ordered_json& record) {
  for (const auto& item : record.items()) {
    if (item.key() == "adapters" && item.value().is_array()) {
      for (const ordered_json& adapter : item.value()) print_line("adapter", adapter);
    } else if (item.key() != kRecordVersionKey) {
      print_line(item.key(), item.value());
    }
  }
}

}  // namespace

int info(const Arguments& arguments, const std::stop_token& stop) {
  const std::optional<std::string> text =
      is_built_in(arguments.file) ? std::nullopt : read_record(arguments.file, stop);
  if (!text) {
    const std::string description = describe_model(arguments.file, all_families(), stop);
    if (arguments.json) print_json({{"description", description}});
    if (!arguments.json) std::cout << description;
    return 0;
  }
  const ordered_json record = required_record(*text, arguments.file);
  arguments.json ? print_json(record) : print_record(record);
  return 0;
}

}  // namespace mutoscope::cli
