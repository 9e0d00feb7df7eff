#pragma once

#include <map>

#include "hub/name.h"
#include "hub/web.h"

namespace mutoscope::hub {

struct Watcher {
  std::function<void(const std::string&)> note;
  std::stop_token stop;

  // Both throw Cancelled after a stop.
  void check_for_stop() const;
  void sleep(double seconds) const;
};

struct Entry {
  int64_t size = 0;
  // A large file's SHA-256, or else git's SHA-1. Empty if it is not known.
  std::string checksum;
};

struct Listing {
  std::string commit;
  std::map<std::string, Entry> files;  // by path
};

bool is_commit(std::string_view text);

// Talks to the hub about one repository. It follows redirects, and tries again after a failure that may pass.
class Client {
 public:
  using Sink = std::function<void(std::string_view bytes)>;

  Client(Name name, Watcher watcher);

  Listing list(int tries);
  // Hands on each of these bytes of a file once, in order, however often the connection is lost.
  void read(const Listing& listing, const std::string& path, int64_t from, int64_t until, const Sink& sink);
  // With nothing added, it is ready for the file's contents.
  std::unique_ptr<Digest> digest_for(const Entry& entry) const;

  [[noreturn]] void refuse_as_gated() const;

 private:
  struct Page {
    std::string text;
    std::string next;  // its address, if there is one
  };

  Page get_page(const std::string& url, int tries);
  Reply get(std::string url, const std::string& range, const Web::BodySink& sink);
  bool is_ours(const std::string& url) const;
  // Takes a newer token if there is one, and otherwise goes on with none.
  void replace_token(const Reply& refusal);
  void refuse_if_denied(const Reply& reply) const;
  void refuse_if_token_was_dropped() const;
  [[noreturn]] void refuse_as_too_large(const std::string& path) const;
  // Says false, at once, if another try would be in vain.
  bool wait_to_retry(const Reply& reply, int failures, int tries) const;

  Name name_;
  Watcher watcher_;
  std::string endpoint_;
  std::string token_;
  std::string token_fault_;  // why the token is no longer sent
  std::unique_ptr<Web> web_;
};

}  // namespace mutoscope::hub
