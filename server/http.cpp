#include "http.h"

// The default of 5 makes clients that come together wait a second to try again.
#define CPPHTTPLIB_LISTEN_BACKLOG 512
#include <httplib.h>

#include <semaphore>

#include "core/text.h"

namespace mutoscope::server {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMostConnections = 256;
// The library's regular expressions recurse for each character, so a path's length is bounded.
constexpr size_t kLongestPath = 1000;

// Each connection gets its own thread, so that a slow one delays no other.
class Threads final : public httplib::TaskQueue {
 public:
  bool enqueue(std::function<void()> work) override try {
    threads_.remove_if([](const Thread& one) { return one.done.load(); });
    std::list<Thread> added(1);
    added.front().thread = std::jthread([work = std::move(work), &done = added.front().done] {
      work();
      done = true;
    });
    threads_.splice(threads_.end(), added);
    return true;
  } catch (const std::system_error&) {
    return false;
  }

  void shutdown() override { threads_.clear(); }

 private:
  struct Thread {
    std::atomic<bool> done = false;
    std::jthread thread;
  };

  std::list<Thread> threads_;
};

// Connections tracks the open sockets. When there are too many, the one that has gone longest without starting a
// request is cut off.
class Connections {
 public:
  void add(int socket) {
    const std::scoped_lock lock(mutex_);
    sockets_.push_back(socket);
    if (!open_) shutdown(socket, SHUT_RDWR);
    if (sockets_.size() <= kMostConnections) return;
    shutdown(sockets_.front(), SHUT_RDWR);
    sockets_.pop_front();
  }

  void mark_as_active(int socket) {
    const std::scoped_lock lock(mutex_);
    if (sockets_.remove(socket) > 0) sockets_.push_back(socket);
  }

  void remove(int socket) {
    const std::scoped_lock lock(mutex_);
    sockets_.remove(socket);
    removed_.notify_all();
  }

  // Replies that are being sent get one second to finish.
  void close_all() {
    std::unique_lock lock(mutex_);
    open_ = false;
    for (const int socket : sockets_) shutdown(socket, SHUT_RD);
    removed_.wait_for(lock, 1s, [this] { return sockets_.empty(); });
    for (const int socket : sockets_) shutdown(socket, SHUT_RDWR);
  }

 private:
  std::mutex mutex_;
  std::condition_variable removed_;
  std::list<int> sockets_;
  bool open_ = true;
};

HttpRequest request_of(const httplib::Request& given) {
  HttpRequest request{.method = given.method == "HEAD" ? "GET" : given.method,
                      .path = given.path,
                      .query = {given.params.begin(), given.params.end()}};
  for (const auto& [name, value] : given.headers) request.headers.emplace(ascii_lowercase(name), value);
  return request;
}

// Bodies are held in memory, so only this many large ones are read or answered at a time. The others wait.
constexpr int kMostLargeBodies = 2;
using LargeBodies = std::counting_semaphore<kMostLargeBodies>;

bool may_be_large(const httplib::Request& request) {
  return request.has_header("Transfer-Encoding") || request.get_header_value_u64("Content-Length") > kMostTextInABody;
}

// The library itself reads the body of a request that none of our readers takes, and would hold all of it.
bool is_too_large(const httplib::Request& request, int64_t most_file_bytes) {
  const bool is_ours = (request.method == "POST" || request.method == "PUT") && request.path.size() <= kLongestPath;
  const size_t most_bytes = kMostTextInABody + (request.is_multipart_form_data() ? most_file_bytes : 0);
  return is_ours ? request.get_header_value_u64("Content-Length") > most_bytes : may_be_large(request);
}

// A Body reads and holds one request's body.
class Body {
 public:
  Body(LargeBodies& large_bodies, int64_t most_file_bytes) : large_bodies_(large_bodies), file_room_(most_file_bytes) {}

  // If the result is true, `request` has views of the body.
  bool read(const httplib::Request& given, const httplib::ContentReader& reader, HttpRequest& request) {
    if (given.is_multipart_form_data() && may_be_large(given)) {
      large_bodies_.acquire();
      turn_ = {&large_bodies_, [](LargeBodies* bodies) { bodies->release(); }};
      // A string that grew by itself would hold its old bytes beside the new ones.
      bytes_.reserve(given.get_header_value_u64("Content-Length"));
    }
    const auto append = [this](const char* data, size_t size) { return add({data, size}); };
    const auto start_part = [this](const httplib::FormData& part) {
      parts_.push_back({part.name, bytes_.size(), 0, !part.filename.empty()});
      text_room_ -= std::ssize(part.name);
      return parts_.size() <= kMostParts;
    };
    if (!(given.is_multipart_form_data() ? reader(start_part, append) : reader(append))) return false;
    const std::string_view all = bytes_;
    if (parts_.empty()) request.body = all;
    for (const Part& part : parts_)
      request.form.push_back({part.name, all.substr(part.start, part.size), part.is_file});
    return true;
  }

  bool has_overflowed() const { return text_room_ < 0 || file_room_ < 0; }

 private:
  static constexpr size_t kMostParts = 1024;

  struct Part {
    std::string name;
    size_t start;
    size_t size;
    bool is_file;
  };

  bool add(std::string_view piece) {
    (!parts_.empty() && parts_.back().is_file ? file_room_ : text_room_) -= std::ssize(piece);
    if (has_overflowed()) return false;
    bytes_ += piece;
    if (!parts_.empty()) parts_.back().size += piece.size();
    return true;
  }

  LargeBodies& large_bodies_;
  int64_t file_room_;
  int64_t text_room_ = kMostTextInABody;
  std::shared_ptr<LargeBodies> turn_;
  std::string bytes_;
  std::vector<Part> parts_;
};

void send(HttpReply reply, httplib::Response& response) {
  for (const auto& [name, value] : reply.headers) response.set_header(name, value);
  if (reply.file.empty()) {
    response.status = reply.status;
    response.set_content(std::move(reply.body), reply.type);
  } else {
    response.set_header("Accept-Ranges", "bytes");
    response.set_file_content(reply.file, reply.type);  // The library chooses between 200 and 206.
  }
}

// The library would take the connection's next request for the body of a DELETE that gives no length.
void state_an_empty_body(httplib::Request& request) {
  if (!request.has_header("Content-Length") && !request.has_header("Transfer-Encoding"))
    request.set_header("Content-Length", "0");
}

Refusal refusal_for(int status, int64_t most_file_bytes) {
  switch (status) {
    case 404: return {status, "not_found", "there is nothing at this address"};
    case 413:
      return {
          status, "request_too_large",
          concat("the request is too large. A multipart form may have up to ", most_file_bytes >> 20,
                 " MiB of files, which --max-upload-mib raises. JSON may have up to ", kMostTextInABody >> 20, " MiB")};
    case 414: return {status, "request_too_large", "the address is too long"};
    case 416: return {status, "invalid_range", "the range is not within the file"};
    default:
      return {status, "invalid_request",
              "the request can't be read. Its headers or its body are malformed or cut short"};
  }
}

}  // namespace

class Listener::Server final : public httplib::Server {
 public:
  void close_connections() { connections_.close_all(); }

  LargeBodies large_bodies{kMostLargeBodies};

 private:
  // This override works like the library's own, but keeps track of the socket.
  bool process_and_close_socket(socket_t socket) override {
    connections_.add(socket);
    const auto answer = [&](httplib::Stream& stream, bool is_last, bool& is_closed) {
      connections_.mark_as_active(socket);
      return process_request(stream, "", 0, "", 0, is_last, is_closed, state_an_empty_body);
    };
    const bool served =
        httplib::detail::process_server_socket(svr_sock_, socket, keep_alive_max_count_, keep_alive_timeout_sec_,
                                               read_timeout_sec_, 0, write_timeout_sec_, 0, answer);
    connections_.remove(socket);
    shutdown(socket, SHUT_RDWR);
    close(socket);
    return served;
  }

  Connections connections_;
};

Listener::Listener(const std::string& ip, int port, int64_t most_file_bytes)
    : server_(std::make_unique<Server>()), ip_(ip), port_(port), most_file_bytes_(most_file_bytes) {
  server_->new_task_queue = [] { return new Threads; };
  server_->set_tcp_nodelay(true).set_payload_max_length(most_file_bytes + kMostTextInABody).set_write_timeout(60s);
  // The default, SO_REUSEPORT, would let two servers share a port and each get some of the requests.
  server_->set_socket_options([](socket_t socket) {
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  });
  errno = 0;
  if (port == 0) port_ = server_->bind_to_any_port(ip);
  if (port == 0 ? port_ >= 0 : server_->bind_to_port(ip, port)) return;
  const bool is_the_port = errno == EADDRINUSE || errno == EACCES;
  throw InputError(concat("port ", port, " of ", quote(ip), " can't be listened on: ",
                          is_the_port ? system_message(errno) + ". Choose another with --listen-port"
                                      : "it is no address of this machine. Choose another with --listen-ip"));
}

Listener::~Listener() = default;

std::string Listener::url() const {
  return concat("http://", ip_.find(':') == std::string::npos ? ip_ : "[" + ip_ + "]", ":", port_);
}

std::shared_ptr<void> Listener::start(const HttpHandlers& handlers) {
  using Routing = httplib::Server::HandlerResponse;
  server_->set_pre_routing_handler([this, handlers](const httplib::Request& request, httplib::Response& response) {
    std::optional<HttpReply> reply = handlers.screen(request_of(request));
    if (!reply && is_too_large(request, most_file_bytes_)) reply = handlers.refuse(refusal_for(413, most_file_bytes_));
    if (!reply) return Routing::Unhandled;
    send(std::move(*reply), response);
    return Routing::Handled;
  });
  const auto answer = [handlers](const httplib::Request& request, httplib::Response& response) {
    send(handlers.answer(request_of(request)), response);
  };
  const auto read_and_answer = [this, handlers](const httplib::Request& given, httplib::Response& response,
                                                const httplib::ContentReader& reader) {
    HttpRequest request = request_of(given);
    Body body(server_->large_bodies, most_file_bytes_);
    if (body.read(given, reader, request)) return send(handlers.answer(request), response);
    response.status = body.has_overflowed() ? 413 : 400;
  };
  const std::string any = concat(R"([\s\S]{0,)", kLongestPath, "}");
  server_->Get(any, answer)
      .Post(any, read_and_answer)
      .Put(any, read_and_answer)
      .Patch(any, answer)
      .Delete(any, answer)
      .Options(any, answer);
  server_->set_error_handler([this, handlers](const httplib::Request&, httplib::Response& response) {
    if (!response.body.empty()) return Routing::Unhandled;
    response.headers.clear();
    send(handlers.refuse(refusal_for(response.status, most_file_bytes_)), response);
    return Routing::Handled;
  });
  server_->set_logger([handlers](const httplib::Request& request, const httplib::Response& response) {
    handlers.on_reply(request.method, request.path, response.status);
  });

  auto acceptor = std::make_shared<std::thread>([this] { server_->listen_after_bind(); });
  server_->wait_until_ready();
  return {nullptr, [this, acceptor](void*) {
            server_->stop();
            server_->close_connections();
            acceptor->join();
          }};
}

}  // namespace mutoscope::server
