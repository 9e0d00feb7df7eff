#pragma once

#include <functional>
#include <map>
#include <set>

#include "planners.h"
#include "store.h"

namespace mutoscope::server {

// Intake turns a request into a checked job with every default filled in. It plans on pipelines of its
// own, so it need not wait for the job that is running.
class Intake {
 public:
  // A Trial gets a job with the default settings, whose images last as long as the call.
  using Trial = std::function<void(const Request& usual)>;

  // The constructor throws an InputError if the model could run no job at all. `stop` is the server's stop token.
  Intake(const Config& config, const Store& store, const std::string& scratch_id, std::stop_token stop,
         const Trial& trial);

  const ServedModel& model() const { return model_; }
  const std::map<std::string, std::string>& fingerprints() const { return fingerprints_; }
  // A job that gives no settings gets these.
  const ordered_json& defaults() const { return defaults_; }
  // The result is Report::summary for a job with the default settings.
  const std::string& summary() const { return summary_; }
  // The result is the reply to GET /v1/settings.
  const ordered_json& form() const { return form_; }
  // `check_model` throws a Refusal unless a client may mean the served model by this name.
  void check_model(const std::string& name) const;

  // An Order is what the takes of one request share.
  struct Order {
    const std::vector<std::string>& uploads;
    std::string folder;  // The uploads lie here.
    std::optional<double> seconds;
    const AdapterList& list;
    std::set<std::string> decoded;         // The uploads have been read for takes of these sizes and lengths.
    std::map<std::string, Video> checked;  // Each key is the form of a take, without its seed.
  };

  // Any thread may call these two functions. The request's LoRAs go by their listed names, and the result has no id
  // yet. A mistake throws a Refusal.
  Video accept(Request request, Order& order);
  // `read` may open the uploads. It takes its turn with other such work, and its stop token keeps the time limit.
  void read_uploads(const std::vector<std::string>& uploads, const std::function<void(const std::stop_token&)>& read);

 private:
  using Planning = std::function<void(Pipeline& pipeline, const std::stop_token& stop)>;

  void find_defaults(const std::string& scratch_id, const Trial& trial);
  // `reading` follows the setting whose upload is being read, and is null for a job that has none.
  void with_planner(const Setting* const& reading, const Planning& work);
  Video check(Request request, Order& order);
  Report plan(Request request, Order& order, Video& video);

  const Config& config_;
  const Store& store_;
  std::stop_token stop_;
  Planners planners_;
  std::map<std::string, std::string> fingerprints_;
  ServedModel model_;
  ordered_json defaults_;
  ordered_json form_;
  std::string summary_;
};

}  // namespace mutoscope::server
