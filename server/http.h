#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "refusal.h"

// This header has all that the server needs of HTTP. It hides cpp-httplib, whose header is slow to compile.
namespace mutoscope::server {

// This limit holds for JSON, and for a form's text. A form's files have a limit of their own.
constexpr int64_t kMostTextInABody = int64_t{20} << 20;

struct FormPart {
  std::string_view name;
  std::string_view content;
  bool is_file;
};

// A request's string views are valid only during the call that gets the request.
struct HttpRequest {
  // The result is empty if the header is absent.
  std::string header(const std::string& lowercase_name) const {
    return headers.contains(lowercase_name) ? headers.at(lowercase_name) : "";
  }

  std::string method;  // A HEAD request appears as "GET".
  std::string path;
  std::map<std::string, std::string> query;
  std::map<std::string, std::string> headers;
  std::string_view body;
  std::vector<FormPart> form;  // `form` takes the place of a multipart body. Parts of one name keep their order.
};

struct HttpReply {
  int status = 200;
  std::string type;
  std::string body;
  std::string file;  // If `file` is set, it is sent in place of `body`, whole or in ranges.
  std::map<std::string, std::string> headers;
};

struct HttpHandlers {
  // `screen` sees a request before its body is read, and may answer it.
  std::function<std::optional<HttpReply>(const HttpRequest&)> screen;
  std::function<HttpReply(const HttpRequest&)> answer;
  // `refuse` answers a request that the HTTP layer rejects, such as a malformed or oversized one.
  std::function<HttpReply(const Refusal&)> refuse;
  std::function<void(const std::string& method, const std::string& path, int status)> on_reply;
};

class Listener {
 public:
  // The listener binds `port`, or any free port if that is 0. A form's files may have `most_file_bytes` together.
  Listener(const std::string& ip, int port, int64_t most_file_bytes);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  std::string url() const;
  // The listener answers on threads of its own until the result is dropped. The handlers must not throw.
  [[nodiscard]] std::shared_ptr<void> start(const HttpHandlers& handlers);

 private:
  class Server;

  std::unique_ptr<Server> server_;
  std::string ip_;
  int port_;
  int64_t most_file_bytes_;
};

}  // namespace mutoscope::server
