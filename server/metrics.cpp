#include "metrics.h"

#include <iomanip>
#include <sstream>
#include "platform/machine.h"

namespace mutoscope::server {

void Metrics::count_reply(int status) {
  const std::scoped_lock lock(mutex_);
  replies_[std::to_string(status)] += 1;
}

void Metrics::count_job(const std::string& outcome, const Report& report) {
  const std::scoped_lock lock(mutex_);
  outcomes_[outcome] += 1;
  seconds_["load"] += report.seconds.load;
  seconds_["text"] += report.seconds.text;
  seconds_["denoise"] += report.seconds.denoise;
  seconds_["decode"] += report.seconds.decode;
}

std::string Metrics::text(const std::map<std::string, double>& jobs_by_status) const {
  std::ostringstream out;
  out << std::setprecision(15);
  const auto describe = [&out](std::string_view name, const char* help) {
    out << "# HELP " << name << ' ' << help << "\n# TYPE " << name
        << (name.ends_with("_total") ? " counter\n" : " gauge\n");
  };
  const auto family = [&](const char* name, const char* label, const std::map<std::string, double>& values,
                          const char* help) {
    describe(name, help);
    for (const auto& [key, value] : values) out << name << '{' << label << "=\"" << key << "\"} " << value << '\n';
  };
  const std::scoped_lock lock(mutex_);
  family("mutoscope_jobs", "status", jobs_by_status, "Jobs that are stored.");
  family("mutoscope_jobs_ended_total", "outcome", outcomes_, "Jobs that have run.");
  family("mutoscope_stage_seconds_total", "stage", seconds_, "Time that completed jobs spent in each stage.");
  family("mutoscope_http_responses_total", "code", replies_, "HTTP responses.");
  describe("process_resident_memory_bytes", "Resident memory size in bytes.");
  out << "process_resident_memory_bytes " << resident_bytes() << '\n';
  return out.str();
}

}  // namespace mutoscope::server
