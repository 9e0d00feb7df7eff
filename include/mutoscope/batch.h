#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "mutoscope/setup.h"

namespace mutoscope {

constexpr int64_t kMostTakes = 1000;

/// A Sweep gives one setting each of some values in turn.
struct Sweep {
  /// The name is a field of Request or Options, or its flag. "lora" is the strength of the only LoRA, and "lora:ink" or
  /// "ink" is that of the LoRA called ink.
  std::string name;
  /// Each value is text, such as "4.5", "euler", "cat.png" or "1,0.5,0".
  std::vector<std::string> values;
};

/// A Batch makes several videos of one Setup, which are its takes. There is a take for each combination of a seed, a
/// prompt and the sweeps' values. Later versions add fields, so set them by name.
struct Batch {
  int64_t batch_count = 1;           ///< This many seeds count up from the request's.
  std::vector<std::string> prompts;  ///< Each takes the place of the request's prompt.
  std::vector<Sweep> sweeps;
  /// If this is set, a video or an image of this name shows all takes side by side, each with its label.
  std::string grid;
};

struct Take {
  Setup setup;
  int64_t number = 1;  ///< Takes count from 1.
  /// The label says what differs among the takes, as in "steps=20, seed=43". It names no folder. With
  /// Request::no_record it has a prompt's number in place of its text.
  std::string label;
};

/// The result is in the order that the takes run. Sweeps of Options change slowest, then the prompts, then the other
/// sweeps in their order, and the seed changes fastest. In the request's `output`, {seed} and {n} become each take's
/// seed and number. If that leaves two takes with one name, all get their number, as in clip_1.mp4.
/// An unknown name, a value that can't be read, or more than kMostTakes takes throws an InputError.
std::vector<Take> takes_of(const Setup& setup, const Batch& batch);

/// A TakeResult has either a report or an error.
struct TakeResult {
  Take take;
  std::optional<Report> report;
  std::optional<Message> error;
  /// If true, a run of this batch that was stopped has made the take. Its report has only the settings and the size.
  bool was_made_before = false;
};

struct BatchReport {
  std::vector<TakeResult> takes;
  /// This says why the grid could not be written, if it could not.
  std::optional<Message> grid_error;
};

/// Both callbacks are optional, and are called on the caller's thread.
struct BatchObserver {
  /// `on_start` is called before a take runs. The batch has `count` takes.
  std::function<void(const Take& take, int64_t count)> on_start;
  /// `on_finish` is called once for each take. Those that fail their checks come first, before any take runs.
  std::function<void(const TakeResult&)> on_finish;
};

/// `generate_batch` downloads what the takes need, checks them all, and makes each as `generate_once` would. The model
/// stays loaded if memory allows. A take that fails does not stop the others, but if none passes its checks, the call
/// throws an InputError. After a stop it throws Cancelled, and the same call then skips the takes that were finished.
BatchReport generate_batch(const Setup& setup, const Batch& batch, const Observer& observer = {},
                           const BatchObserver& batch_observer = {});
/// `plan_batch` gives each take's plan. It computes nothing, and downloads no weights.
BatchReport plan_batch(const Setup& setup, const Batch& batch, const Observer& observer = {});

}  // namespace mutoscope
