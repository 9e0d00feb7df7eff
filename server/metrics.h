#pragma once

#include <map>
#include <mutex>
#include <string>

#include "mutoscope/pipeline.h"

namespace mutoscope::server {

// Metrics counts replies and jobs since the server started. Any thread may use it.
class Metrics {
 public:
  void count_reply(int status);
  // The outcome is "completed", "failed" or "cancelled".
  void count_job(const std::string& outcome, const Report& report);
  // The result is in Prometheus's text format.
  std::string text(const std::map<std::string, double>& jobs_by_status) const;

 private:
  mutable std::mutex mutex_;
  std::map<std::string, double> replies_;
  std::map<std::string, double> outcomes_{{"completed", 0}, {"failed", 0}, {"cancelled", 0}};
  std::map<std::string, double> seconds_{{"load", 0}, {"text", 0}, {"denoise", 0}, {"decode", 0}};
};

}  // namespace mutoscope::server
