#include "hub/client.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <thread>

#include "core/stop.h"
#include "core/text.h"
#include "formats/json.h"
#include "hub/environment.h"
#include "mutoscope/error.h"
#include "platform/machine.h"
#include "platform/module.h"

namespace mutoscope::hub {
namespace {

constexpr int kMostRedirects = 10;
constexpr int kMostPages = 200;
constexpr int kTriesForAFile = 6;  // in a row that bring nothing
constexpr int64_t kLongestWait = 600;
// The hub's storage may answer 400 to one request for more than 50 GB, but serves such a file in ranges.
constexpr int64_t kLargestPlainFile = 50'000'000'000;
constexpr int64_t kLongestRange = 1'000'000'000;
constexpr size_t kLongestPage = size_t{32} << 20;
constexpr int64_t kLargestFile = int64_t{1} << 50;
constexpr size_t kSha1Digits = 40;
constexpr size_t kSha256Digits = 64;
constexpr std::string_view kLogIn = "put a token that can read it in HF_TOKEN, or run `hf auth login`";

bool is_hexadecimal(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

std::string escaped(std::string_view path) {
  std::string text;
  for (const unsigned char c : path) {
    const bool is_plain = (c < 128 && std::isalnum(c) != 0) || c == '/' || c == '.' || c == '-' || c == '_';
    text +=
        is_plain ? std::string(1, c) : concat("%", std::uppercase, std::hex, std::setfill('0'), std::setw(2), int{c});
  }
  return text;
}

// The number after `mark` in a header, or -1.
int64_t number_after(const std::string& header, std::string_view mark) {
  const size_t at = header.find(mark);
  int64_t number = 0;
  return at != std::string::npos && std::istringstream(header.substr(at + mark.size())) >> number ? number : -1;
}

// Link: <ADDRESS>; rel="next"
std::string next_page_in(const std::string& link) {
  const size_t relation = link.find("rel=\"next\"");
  const size_t start = relation == std::string::npos ? relation : link.rfind('<', relation);
  return start == std::string::npos ? "" : link.substr(start + 1, link.find('>', start) - start - 1);
}

// The hub gives the wait as "api";r=0;t=SECONDS, and other servers in Retry-After.
int64_t wait_asked_in(const Reply& reply) {
  return std::max(reply.retry_after, reply.status == 429 ? number_after(reply.header("ratelimit"), ";t=") : 0);
}

std::string cause_of(const Reply& reply) {
  if (reply.is_untrusted) return "its certificate can't be verified; name your CA bundle in SSL_CERT_FILE";
  if (!reply.failure.empty()) return reply.failure;
  if (reply.is_success()) return "the answer was cut short";
  if (reply.status == 429) return "HTTP 429, too many requests";
  const std::string message = reply.header("x-error-message");
  return concat("HTTP ", reply.status, message.empty() ? "" : ", " + quote(message));
}

// The value of a Range header, which is empty for the whole file.
std::string range_of(int64_t from, int64_t until, int64_t size) {
  if (until < size) return concat(from, "-", until - 1);
  return from == 0 ? "" : concat(from, "-");
}

// The hub hides a large file's checksum from those who may not read it.
Entry entry_of(const Json& file) {
  const Json large = file["lfs"];
  const std::string checksum = large ? large["oid"].string() : file["oid"].string();
  return {file["size"].integer(0, kLargestFile),
          is_hexadecimal(checksum, large ? kSha256Digits : kSha1Digits) ? checksum : ""};
}

std::unique_ptr<Web> load_web(const std::string& repository) {
  try {
    return std::unique_ptr<Web>(load_function<WebFactory>("curl", "mutoscope_create_web")());
  } catch (const InputError& cause) {
    throw InputError(concat(repository, ": downloading needs libcurl, but ", cause.what(),
                            ". Build with it, or get the model with `hf download ", repository, "`"));
  }
}

}  // namespace

void Watcher::check_for_stop() const { throw_if_stopped(stop); }

void Watcher::sleep(double seconds) const {
  for (const Stopwatch waited; waited.seconds() < seconds; check_for_stop())
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
}

bool is_commit(std::string_view text) { return is_hexadecimal(text, kSha1Digits); }

Client::Client(Name name, Watcher watcher)
    : name_(std::move(name)),
      watcher_(std::move(watcher)),
      endpoint_(endpoint()),
      token_(token()),
      web_(load_web(name_.repository)) {}

Listing Client::list(int tries) {
  const std::string api = concat(endpoint_, "/api/models/", name_.repository);
  const auto parse = [this](const std::string& text) {
    if (!text.starts_with('{') && !text.starts_with('['))
      throw InputError(concat(endpoint_, " does not answer as Hugging Face does. Check HF_ENDPOINT and any proxy"));
    return Json::parse(text, concat(endpoint_, "'s listing of ", name_.repository));
  };
  const Json commit = parse(get_page(concat(api, "/revision/", name_.revision), tries).text)["sha"];
  Listing listing{.commit = commit.string()};
  if (!is_commit(listing.commit)) commit.refuse("is not a commit. Check HF_ENDPOINT");
  std::string next = concat(api, "/tree/", listing.commit, "?recursive=true");
  for (int pages = 0; !next.empty(); ++pages) {
    if (pages == kMostPages) throw InputError(name_.repository + ": has too many files. Get it with `hf download`");
    const Page page = get_page(next, tries);
    for (const Json& file : parse(page.text).items()) {
      if (file["type"].string() == "file" && is_safe_path(file["path"].string()))
        listing.files[file["path"].string()] = entry_of(file);
    }
    next = page.next;
  }
  return listing;
}

void Client::read(const Listing& listing, const std::string& path, int64_t from, int64_t until, const Sink& sink) {
  const std::string url = concat(endpoint_, "/", name_.repository, "/resolve/", listing.commit, "/", escaped(path));
  const int64_t size = listing.files.at(path).size;
  for (int failures = 0; from < until;) {
    const int64_t before = from;
    std::optional<int64_t> position;  // in the file, of the next byte to arrive
    const std::string range = range_of(from, std::min(until, from + kLongestRange), size);
    const Reply reply = get(url, range, [&](const Reply& head, std::string_view bytes) {
      // A server that knows no ranges sends the file from its start.
      if (!position) position = head.status == 206 ? number_after(head.header("content-range"), "bytes ") : 0;
      if (*position < 0 || *position > from) return false;
      const std::string_view wanted = bytes.substr(std::min(from - *position, std::ssize(bytes)), until - from);
      sink(wanted);
      from += std::ssize(wanted);
      *position += std::ssize(bytes);
      return *position <= until;
    });
    if (from == until) return;
    failures = from > before ? 0 : failures + 1;
    if (failures == 0 && reply.failure.empty()) continue;  // one range has come whole
    // The signed address that the hub redirects to expires, and each request gets a new one.
    if (failures == 1 && reply.status == 403 && !reply.failure.empty()) continue;
    if (reply.status == 400 && size > kLargestPlainFile) refuse_as_too_large(path);
    refuse_if_denied(reply);
    if ((reply.status == 401 || reply.status == 403) && reply.failure.empty()) {
      throw InputError(concat(name_.repository, "/", path, ": access is refused (", cause_of(reply),
                              "). If the repository is gated, accept its terms at ", endpoint_, "/", name_.repository,
                              ", and ", kLogIn));
    }
    if (!wait_to_retry(reply, failures, kTriesForAFile)) {
      throw RunError(concat(name_.repository, "/", path, ": can't be downloaded (", cause_of(reply),
                            "). Run the command again, and it goes on from where it stopped"));
    }
  }
}

std::unique_ptr<Digest> Client::digest_for(const Entry& entry) const {
  if (entry.checksum.size() == kSha256Digits) return web_->digest("SHA256");
  std::unique_ptr<Digest> digest = web_->digest("SHA1");
  digest->add(concat("blob ", entry.size, '\0'));
  return digest;
}

void Client::refuse_as_gated() const {
  refuse_if_token_was_dropped();
  throw InputError(concat(name_.repository, ": is gated. Accept its terms at ", endpoint_, "/", name_.repository,
                          token_.empty() ? concat(", and ", kLogIn)
                                         : " as the owner of your token, and let the token read gated repositories"));
}

void Client::refuse_as_too_large(const std::string& path) const {
  throw InputError(concat(name_.repository, "/", path, ": is over 50 GB, and ", endpoint_,
                          " serves it only through Xet. Get it with `hf download ", name_.repository, " ", path,
                          " --revision ", name_.revision, "`, which fills the same cache, and run the command again"));
}

Client::Page Client::get_page(const std::string& url, int tries) {
  for (int failures = 1;; ++failures) {
    std::string text;
    const Reply reply = get(
        url, "", [&text](const Reply&, std::string_view bytes) { return text.append(bytes).size() <= kLongestPage; });
    if (reply.is_success() && reply.failure.empty()) return {text, next_page_in(reply.header("link"))};
    refuse_if_denied(reply);
    if (reply.header("x-error-code") == "RevisionNotFound")
      throw InputError(
          concat(name_.repository, ": has no branch, tag or commit ", quote(name_.revision), ". Check it"));
    // To a stranger, a private repository looks like none.
    if (reply.status == 401 || reply.status == 403 || reply.status == 404) {
      throw InputError(concat(name_.repository, ": no such folder, and not found on ", endpoint_, " (HTTP ",
                              reply.status, "). Check the name. If the repository is private, ", kLogIn));
    }
    if (!wait_to_retry(reply, failures, tries)) {
      throw InputError(concat(name_.repository, ": no such folder, and ", endpoint_, " can't be reached (",
                              cause_of(reply), "). Check the network, HTTPS_PROXY and HF_ENDPOINT, or try later"));
    }
  }
}

// `sink` gets only the body of a success.
Reply Client::get(std::string url, const std::string& range, const Web::BodySink& sink) {
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    std::vector<std::string> headers{"Accept-Encoding: identity"};
    if (!range.empty()) headers.push_back("Range: bytes=" + range);
    if (!token_.empty() && is_ours(url)) headers.push_back("Authorization: Bearer " + token_);
    size_t ignored = 0;
    const auto take = [&](const Reply& head, std::string_view bytes) {
      return head.is_success() ? sink(head, bytes) : (ignored += bytes.size()) < kLongestPage;
    };
    Reply reply = web_->get(url, headers, take, watcher_.stop);
    if (reply.status == 401 && !token_.empty() && is_ours(url)) {
      replace_token(reply);
      continue;
    }
    if (reply.status >= 400 && !is_ours(url)) reply.failure = cause_of(reply) + " from the server that it redirects to";
    if (reply.redirect.empty()) return reply;
    url = reply.redirect;
  }
  return {.status = 302, .failure = "it redirects in a circle"};
}

// The scheme, the host and the port must all be the endpoint's.
bool Client::is_ours(const std::string& url) const {
  return url.starts_with(endpoint_.substr(0, endpoint_.find('/', endpoint_.find("//") + 2)) + "/");
}

// The hub answers 401 to an expired or revoked token even for a public repository, and has several wordings for it.
void Client::replace_token(const Reply& refusal) {
  // `hf` renews the saved token, which it may have done during a long download.
  if (std::string saved = token(); !saved.empty() && saved != token_) {
    token_ = std::move(saved);
    return;
  }
  token_.clear();
  token_fault_ = concat(endpoint_, " does not accept the token (", cause_of(refusal), "), which may have expired");
  watcher_.note(concat(token_fault_, ", so ", name_.repository, " is asked for without it"));
}

void Client::refuse_if_denied(const Reply& reply) const {
  if (reply.header("x-error-code") == "GatedRepo") refuse_as_gated();
  if (reply.status == 401 && reply.failure.empty()) refuse_if_token_was_dropped();
}

void Client::refuse_if_token_was_dropped() const {
  if (token_fault_.empty()) return;
  throw InputError(concat(name_.repository, ": is gated, private or misspelled, and ", token_fault_,
                          ". Put a new one from ", endpoint_,
                          "/settings/tokens in HF_TOKEN, or unset that and run `hf auth login`"));
}

bool Client::wait_to_retry(const Reply& reply, int failures, int tries) const {
  const bool may_pass = reply.status < 300 || reply.status == 408 || reply.status == 429 || reply.status >= 500;
  const int64_t asked = wait_asked_in(reply);
  if (!may_pass || reply.is_untrusted || failures >= tries || asked > kLongestWait) return false;
  const double seconds = std::max(static_cast<double>(asked), std::ldexp(0.25, failures));
  if (asked > 0 || seconds >= 2)
    watcher_.note(concat(name_.repository, ": ", cause_of(reply), "; trying again in ", seconds, " s"));
  watcher_.sleep(seconds);
  return true;
}

}  // namespace mutoscope::hub
