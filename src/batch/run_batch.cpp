#include "batch/run_batch.h"

#include <algorithm>
#include <list>
#include <nlohmann/json.hpp>
#include <set>

#include "batch/attempts.h"
#include "batch/finished_takes.h"
#include "batch/grid.h"
#include "batch/take_files.h"
#include "batch/take_group.h"
#include "batch/takes.h"
#include "formats/frame_names.h"
#include "settings/job_form.h"

namespace mutoscope {
namespace {

// Each take would otherwise repeat the notes of the first.
class BatchRun {
 public:
  BatchRun(const BatchJob& job, const Observer& observer, const BatchObserver& batch_observer)
      : job_(job.job),
        grid_(job.batch.grid),
        protected_(job.further_inputs),
        observer_(with_each_note_once(observer)),
        batch_observer_(batch_observer) {
    if (job_.launch.world == nullptr) job_.launch.world = &alone_;
    for (Take& take : takes_of({job_.options, job.request}, job.batch, job.revised))
      report_.takes.push_back({std::move(take)});
    columns_ = fastest_count({job_.options, job.request}, job.batch);
  }

  BatchReport run() {
    check_outputs();
    form_groups();
    for (TakeGroup& group : groups_) group.check(observer_.on_message);
    refuse_if_all_fail();
    for (const TakeResult& take : report_.takes) {
      if (take.error || job_.only_to_plan) announce(take);
    }
    if (!job_.only_to_plan) make_all();
    return std::move(report_);
  }

 private:
  World& world() const { return *job_.launch.world; }
  bool leads() const { return world().everyone()->rank() == 0; }

  // A pipeline keeps a take from replacing its own inputs, but knows nothing of the other takes'.
  void check_outputs() {
    for (const TakeResult& take : report_.takes) protect(files_read_by(take.take.setup));
    if (!grid_.empty() && leads()) check_grid(grid_, report_.takes, protected_, job_.only_to_plan, observer_.stop);
    if (job_.only_to_plan) return;
    for (TakeResult& take : report_.takes) {
      const Request& request = take.take.setup.request;
      take.error = failure_of(world(), observer_.stop, [&](const std::stop_token&) {
        if (leads() && !request.output.empty() && request.overwrite) check_writable(request.output, 0, protected_);
      });
    }
  }

  void form_groups() {
    const auto options_of = [](const TakeResult& take) { return form_of({take.take.setup.options}); };
    for (auto first = report_.takes.begin(); first != report_.takes.end();) {
      const auto differs = [&](const TakeResult& take) { return options_of(take) != options_of(*first); };
      const auto end = std::find_if(first, report_.takes.end(), differs);
      OneJob job = job_;
      job.options = first->take.setup.options;
      groups_.emplace_back(std::move(job), std::span(first, end), observer_.stop);
      first = end;
    }
  }

  void refuse_if_all_fail() const {
    if (!std::ranges::all_of(report_.takes, [](const TakeResult& take) { return take.error.has_value(); })) return;
    const TakeResult& first = report_.takes[0];
    const auto is_the_same = [&first](const TakeResult& take) { return take.error->text() == first.error->text(); };
    if (std::ranges::all_of(report_.takes, is_the_same)) throw InputError(*first.error);
    throw InputError(message("no take can be made. In take 1 (", first.take.label, "), ", *first.error));
  }

  void announce(const TakeResult& take) const {
    if (batch_observer_.on_finish) batch_observer_.on_finish(take);
  }

  void make_all() {
    // A bare name has by now been found in its folder.
    for (const TakeGroup& group : groups_) {
      for (const TakeResult& take : group.takes()) {
        if (!take.error) protect(files_read_by(group.local_setup(take)));
      }
    }
    FinishedTakes finished(leads() ? report_.takes[0].take.setup.request.output : "");
    for (TakeGroup& group : groups_) {
      for (TakeResult& take : group.takes()) {
        if (!take.error) make(group, take, finished);
      }
      group.close();
    }
    if (!grid_.empty() && leads()) make_grid();
    // If only the grid is missing, the same batch can make it from the finished takes.
    if (!report_.grid_error) finished.remove();
  }

  void make(TakeGroup& group, TakeResult& take, FinishedTakes& finished) {
    const std::string key = FinishedTakes::key_of(group.local_setup(take));
    take.report = finished.find(key, take.take.setup.request);
    take.was_made_before = first_ranks_number(*world().everyone(), take.report ? 1 : 0) == 1;
    if (!take.was_made_before) {
      if (batch_observer_.on_start) batch_observer_.on_start(take.take, std::ssize(report_.takes));
      group.make(take, guarding_outputs());
      if (take.report) finished.add(key, *take.report);
    }
    if (take.report && leads()) protect(files_written_by(*take.report));
    announce(take);
  }

  static std::vector<std::string> files_written_by(const Report& report) {
    const std::string& output = report.settings.output;
    std::vector files{destination_of(output, 0)};
    for (int64_t frame = 1; frame < report.frames && files[0] != output; ++frame)
      files.push_back(destination_of(output, frame));
    return files;
  }

  void protect(const std::vector<std::string>& files) {
    for (const std::string& file : files) {
      if (known_.insert(file).second) protected_.push_back(file);
    }
  }

  // Two names can lead to one file, through a link or a PNG's counter. The plan says how many frames there are.
  Observer guarding_outputs() const {
    Observer observer = observer_;
    observer.on_plan = [this](const Report& plan) {
      if (leads() && plan.settings.overwrite && !plan.settings.output.empty()) {
        for (const std::string& file : files_written_by(plan)) check_replaceable(file, protected_);
      }
      if (observer_.on_plan) observer_.on_plan(plan);
    };
    return observer;
  }

  void make_grid() {
    if (std::ranges::none_of(report_.takes, [](const TakeResult& take) { return take.report.has_value(); })) {
      report_.grid_error = grid_ + ": is not written, since every take has failed";
      return;
    }
    report_.grid_error = failure_of(alone_, observer_.stop, [this](const std::stop_token&) {
      write_grid(grid_, report_.takes, columns_, protected_, observer_);
    });
  }

  World alone_;
  OneJob job_;
  std::string grid_;
  int64_t columns_ = 1;
  std::vector<std::string> protected_;  // These are the batch's inputs, and the outputs that it has written.
  std::set<std::string> known_;         // This keeps a file from being listed for every take.
  Observer observer_;
  const BatchObserver& batch_observer_;
  BatchReport report_;
  std::list<TakeGroup> groups_;
};

}  // namespace

BatchReport run_batch(const BatchJob& job, const Observer& observer, const BatchObserver& batch_observer) {
  return BatchRun(job, observer, batch_observer).run();
}

BatchReport generate_batch(const Setup& setup, const Batch& batch, const Observer& observer,
                           const BatchObserver& batch_observer) {
  return run_batch({{.options = setup.options, .downloads = observer}, setup.request, batch}, observer, batch_observer);
}

BatchReport plan_batch(const Setup& setup, const Batch& batch, const Observer& observer) {
  return run_batch({{.options = setup.options, .downloads = observer, .only_to_plan = true}, setup.request, batch},
                   observer, {});
}

}  // namespace mutoscope
