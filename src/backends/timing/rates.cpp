#include "backends/timing/rates.h"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <limits>
#include <random>
#include <set>
#include <sstream>

#include "backends/device_cache.h"
#include "backends/timing/trial.h"
#include "backends/timing/typical.h"
#include "core/text.h"
#include "formats/file.h"
#include "platform/machine.h"

namespace mutoscope {
namespace {

constexpr double kTrialSeconds = 0.012;
constexpr int kTrialRounds = 3;
constexpr int kMostTrials = 24;
constexpr double kMostSeconds = 2;
constexpr double kMostHostBytes = 52e6;
constexpr double kMostDeviceBytes = 256e6;
// A task with less than this share of the time is not worth a trial.
constexpr double kLeastShare = 0.002;
// Tasks stand for each other if their trials' shapes are no more than this many doublings apart.
constexpr double kNearDistance = 1.6;
// A result from a busy machine is wrong once the machine is idle, so results serve only for a run of similar plans.
constexpr int64_t kLifeSeconds = 600;
constexpr size_t kMostKept = 200;
constexpr double kFar = std::numeric_limits<double>::infinity();

// The axes are halved, those that most exceed their usual size first, until the task is small enough.
Task shrunk(Task task, double most_units, double most_bytes) {
  const std::array<int64_t, 7> usual = usual_trial_shape(task.kind);
  while (task.units() > most_units || trial_bytes(task) > most_bytes) {
    int64_t* longest = nullptr;
    double excess = 0;
    for (size_t axis = 0; axis < usual.size(); ++axis) {
      int64_t& size = task.shape[axis];
      // A file's integers are rotated in whole groups of columns.
      if (usual[axis] == 0 || size == 1 || (axis == 1 && task.form.rotation > 0)) continue;
      if (const double ratio = static_cast<double>(size) / static_cast<double>(usual[axis]); ratio > excess)
        std::tie(longest, excess) = std::pair(&size, ratio);
    }
    if (longest == nullptr) break;
    // Kernels like their sizes to be whole vectors.
    *longest = *longest > 32 ? round_up(*longest / 2, 16) : *longest / 2;
  }
  return task;
}

double distance_between(const Task& a, const Task& b) {
  double doublings = 0;
  for (size_t axis = 0; axis < a.shape.size(); ++axis)
    doublings += std::abs(std::log2(static_cast<double>(a.shape[axis]) / static_cast<double>(b.shape[axis])));
  return doublings;
}

// Short calls are timed several at once, since waiting for a device would otherwise be most of their time.
double seconds_of(const std::function<void()>& trial, int64_t calls, Backend& backend) {
  backend.finish();
  const Stopwatch stopwatch;
  for (int64_t call = 0; call < calls; ++call) trial();
  backend.finish();
  return std::max(stopwatch.seconds(), 1e-7) / static_cast<double>(calls);
}

}  // namespace

Rates::Rates(Backend& backend, int64_t most_bytes)
    : backend_(backend),
      most_bytes_(std::min(static_cast<double>(most_bytes),
                           backend.place() == Place::host ? kMostHostBytes : kMostDeviceBytes)) {}

Rates::Match Rates::match(const Task& task) const {
  if (const auto once = first_use_rates_.find(task.kind); once != first_use_rates_.end()) return {once->second, 0};
  Match best{typical_rate(task, backend_), kFar};
  for (const auto& [other, rate, time] : timed_) {
    if (other.kind != task.kind || other.form != task.form) continue;
    const double units = rate * kTrialSeconds;
    const double distance = distance_between(shrunk(task, units, most_bytes_), shrunk(other, units, most_bytes_));
    if (distance < best.distance) best = {rate, distance};
  }
  return best;
}

double Rates::seconds(const Workload& work) const {
  double total = 0;
  for (const auto& [task, units] : work.units()) total += units / match(task).rate;
  return std::max(total, 0.0);
}

// The trial grows until it lasts long enough. Other programs only ever slow a round, so the fastest one counts.
double Rates::time(const Task& task) const {
  const Match guess = match(task);
  double units = guess.rate * kTrialSeconds / (guess.distance == kFar ? 16 : 1);
  for (Task small = shrunk(task, units, most_bytes_);;) {
    backend_.trim();
    const std::function<void()> trial = trial_of(small, backend_);
    if (!trial) return 0;
    // The first call chooses kernels and touches its memory.
    trial();
    double seconds = seconds_of(trial, 1, backend_);
    units = small.units() * kTrialSeconds / seconds;
    if (const Task larger = shrunk(task, units, most_bytes_); larger.units() > 2.5 * small.units()) {
      small = larger;
      continue;
    }
    const auto calls = static_cast<int64_t>(std::clamp(kTrialSeconds / 8 / seconds, 1.0, 64.0));
    for (int round = 1; round < kTrialRounds; ++round) seconds = std::min(seconds, seconds_of(trial, calls, backend_));
    return small.units() / seconds;
  }
}

void Rates::measure(const Workload& work, const std::string& cache_folder) {
  DeviceCache cache(cache_folder, "rates-v1.json");
  const std::string key = concat(backend_.name(), " | ", backend_.device());
  timed_ = parse(cache.get(key));
  const size_t known = timed_.size();
  const Stopwatch stopwatch;
  for (std::set<Task> tried; std::ssize(tried) < kMostTrials && stopwatch.seconds() < kMostSeconds;) {
    // A rate that is only typical may be far out, so such a task comes sooner.
    const Task* next = nullptr;
    double most = kLeastShare * seconds(work);
    for (const auto& [task, units] : work.units()) {
      const auto [rate, distance] = match(task);
      const double doubt = units / rate * (distance == kFar ? 4 : 1);
      if (distance > kNearDistance && doubt > most && !tried.contains(task))
        std::tie(next, most) = std::pair(&task, doubt);
    }
    if (next == nullptr) break;
    tried.insert(*next);
    if (const double rate = time(*next); rate > 0) timed_.push_back({*next, rate, std::time(nullptr)});
  }
  backend_.trim();
  if (timed_.size() > known) cache.set(key, text());
}

// A virtual machine may take far longer for memory that has lain unused, so only a first try can tell.
void Rates::measure_first_use(std::span<const std::string> paths) {
  const Task task = shrunk(Task::of_bytes(Task::Kind::touch_memory), kFar, most_bytes_);
  first_use_rates_[task.kind] = task.units() / seconds_of(trial_of(task, backend_), 1, backend_);
  backend_.trim();
  measure_reading(paths);
}

// The places are drawn afresh, since those that an earlier plan has read are in the system's cache.
void Rates::measure_reading(std::span<const std::string> paths) {
  constexpr size_t kPieces = 4;
  constexpr size_t kPieceBytes = size_t{8} << 20;
  constexpr size_t kPageBytes = 4096;
  std::vector<File> files;
  std::vector<double> sizes;
  for (const std::string& path : paths) {
    const File file = File::open(path);
    if (file.contents().size() < kPieceBytes) continue;
    files.push_back(file);
    sizes.push_back(static_cast<double>(file.contents().size()));
  }
  if (files.empty()) return;
  std::mt19937_64 random(std::random_device{}());
  std::discrete_distribution<size_t> by_size(sizes.begin(), sizes.end());
  const Stopwatch stopwatch;
  for (size_t piece = 0; piece < kPieces; ++piece) {
    const File& file = files[by_size(random)];
    const size_t start = random() % (file.contents().size() - kPieceBytes + 1);
    const volatile char* bytes = file.contents().data() + start;
    for (size_t at = 0; at < kPieceBytes; at += kPageBytes) [[maybe_unused]]
      const char byte = bytes[at];
    file.finish_reading(start, kPieceBytes);
  }
  first_use_rates_[Task::Kind::read_file] = kPieces * kPieceBytes / stopwatch.seconds();
}

std::string Rates::text() const {
  std::ostringstream text;
  for (const auto& [task, rate, time] : std::span(timed_).last(std::min(timed_.size(), kMostKept))) {
    const Task::Form& form = task.form;
    text << time << ' ' << rate << ' ' << static_cast<int>(task.kind);
    for (const DType type : {form.type, form.source, form.scale_type}) text << ' ' << static_cast<int>(type);
    text << ' ' << form.rotation << ' ' << form.group << ' ' << form.has_bias;
    for (const int64_t size : task.shape) text << ' ' << size;
    text << '\n';
  }
  return text.str();
}

// A stored task is only ever compared with real ones of its own kind and form, so a damaged one matches none.
std::vector<Rates::Timed> Rates::parse(const std::string& text) {
  const int64_t now = std::time(nullptr);
  std::vector<Timed> all;
  for (std::istringstream numbers(text); all.size() < kMostKept;) {
    Timed timed{};
    Task::Form& form = timed.task.form;
    std::array<unsigned, 4> codes{};
    numbers >> timed.time >> timed.rate;
    for (unsigned& code : codes) numbers >> code;
    numbers >> form.rotation >> form.group >> form.has_bias;
    for (int64_t& size : timed.task.shape) numbers >> size;
    if (!numbers) break;
    timed.task.kind = static_cast<Task::Kind>(codes[0]);
    form.type = static_cast<DType>(codes[1]);
    form.source = static_cast<DType>(codes[2]);
    form.scale_type = static_cast<DType>(codes[3]);
    const bool is_recent = timed.time <= now && timed.time > now - kLifeSeconds;
    if (is_recent && timed.rate >= 1 && std::ranges::min(timed.task.shape) > 0) all.push_back(timed);
  }
  return all;
}

}  // namespace mutoscope
