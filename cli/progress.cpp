#include "progress.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <utility>

#include "core/text.h"
#include "platform/standard_streams.h"

namespace mutoscope::cli {

std::string format_duration(double seconds) {
  if (seconds < 59.95) return concat(std::fixed, std::setprecision(1), seconds, " s");
  const int64_t whole = std::llround(seconds);
  if (whole < 3600) return concat(whole / 60, " min ", whole % 60, " s");
  return concat(whole / 3600, " h ", whole % 3600 / 60, " min");
}

std::string format_roughly(double seconds) {
  constexpr double kMinute = 60;
  constexpr double kHour = 60 * kMinute;
  constexpr double kDay = 24 * kHour;
  const auto counted = [](double count, const char* unit) {
    const double rounded = count < 10 ? std::round(2 * count) / 2 : std::round(count);
    return concat(rounded, " ", unit, rounded == 1 ? "" : "s");
  };
  if (seconds < 1.5 * kMinute) return counted(std::max(std::round(seconds), 1.0), "second");
  if (seconds < 2 * kHour) return counted(seconds / kMinute, "minute");
  return seconds < 2 * kDay ? counted(seconds / kHour, "hour") : counted(seconds / kDay, "day");
}

ProgressBar::ProgressBar(bool shows)
    : shows_(shows), on_terminal_(stderr_is_a_terminal() && environment_variable("TERM") != "dumb") {}

Observer ProgressBar::observer(const std::stop_token& stop) {
  if (!shows_) return {.stop = stop};
  return {.on_progress = [this](const Progress& progress) { update(progress); },
          .on_note = [this](const std::string& text) { note(text); },
          .stop = stop,
          .on_summary = [this](const std::string& text) { summary(text); }};
}

void ProgressBar::update(const Progress& progress) {
  const double now = clock_.seconds();
  if (progress.stage != stage_) paces_.erase("load");  // Each load is timed on its own.
  Pace& pace = paces_[progress.stage];
  if (progress.stage == stage_) {
    pace.seconds += now - last_update_;
    pace.done += std::max(progress.done - last_done_, 0.0);
  }
  last_done_ = progress.done;
  stage_ = progress.stage;
  last_update_ = now;

  const double fraction = progress.done / static_cast<double>(progress.total);
  const bool counted = progress.stage == "denoise" || progress.stage == "decode";
  const bool stays = fraction >= 1 && (counted || progress.stage == "download");
  const bool due = now - last_shown_ >= (on_terminal_ ? 0.1 : 5) || stays;
  if (!due) return;
  last_shown_ = now;

  constexpr int kCells = 24;
  const auto filled = static_cast<int>(fraction * kCells);
  std::string line = concat(std::left, std::setw(8), progress.stage, progress.stage.size() < 8 ? "[" : " [",
                            std::string(filled, '#'), std::string(kCells - filled, '.'), "] ");
  line += counted ? concat(static_cast<int64_t>(progress.done), "/", progress.total)
                  : concat(std::lround(fraction * 100), "%");
  if (progress.stage == "download") line += " of " + format_bytes(static_cast<double>(progress.total));
  if (fraction >= 1) {
    line += "  took " + format_duration(pace.seconds);
  } else if (progress.seconds_left) {
    line += concat("  ", format_duration(*progress.seconds_left), " left in all");
  } else if (!counted && pace.done > 0) {
    const double to_do = static_cast<double>(progress.total) - progress.done;
    line += concat("  ", format_duration(pace.seconds * to_do / pace.done), " left");
  }
  clear();
  drawn_ = on_terminal_ && !stays;
  std::cerr << line + (drawn_ ? "" : "\n");
}

void ProgressBar::summary(const std::string& text) {
  clear();
  std::cerr << text << '\n';
  // A summary opens each job of a batch.
  paces_.clear();
  stage_.clear();
  release_notes();
}

void ProgressBar::release_notes() {
  holds_notes_ = false;
  for (const std::string& text : std::exchange(held_notes_, {})) note(text);
}

void ProgressBar::note(const std::string& text) {
  if (holds_notes_) return held_notes_.push_back(text);
  clear();
  std::cerr << "note: " << text << '\n';
}

void ProgressBar::clear() {
  if (drawn_) std::cerr << "\r\x1b[K";
  drawn_ = false;
}

}  // namespace mutoscope::cli
