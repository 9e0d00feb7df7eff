#include <curl/curl.h>
#include <openssl/evp.h>
#include <array>
#include <iomanip>

#include "core/stop.h"
#include "core/text.h"
#include "hub/environment.h"
#include "hub/web.h"
#include "mutoscope/error.h"
#include "platform/file_names.h"

namespace mutoscope::hub {
namespace {

class OpenSslDigest final : public Digest {
 public:
  explicit OpenSslDigest(const char* algorithm) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
    if (!context_ || EVP_DigestInit(context_.get(), EVP_get_digestbyname(algorithm)) != 1)
      throw RunError(concat("OpenSSL has no ", algorithm, ", so downloads can't be checked"));
  }

  void add(std::string_view bytes) override { EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()); }

  std::string finish() override {
    std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
    unsigned size = 0;
    EVP_DigestFinal_ex(context_.get(), bytes.data(), &size);
    std::string text;
    for (unsigned i = 0; i < size; ++i) text += concat(std::hex, std::setfill('0'), std::setw(2), int{bytes[i]});
    return text;
  }

 private:
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_;
};

// What one request's callbacks share. An exception must not pass through libcurl, so it waits here.
struct Transfer {
  CURL* handle;
  const Web::BodySink& sink;
  const std::stop_token& stop;
  Reply reply;
  bool hung_up = false;
  std::exception_ptr thrown;

  void read_head() {
    long status = 0;
    curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
    reply.status = status;
    for (curl_header* header = nullptr; (header = curl_easy_nextheader(handle, CURLH_HEADER, -1, header)) != nullptr;)
      reply.headers[ascii_lowercase(header->name)] = header->value;
  }

  static size_t on_body(const char* bytes, size_t /*size*/, size_t count, void* self) {
    Transfer& transfer = *static_cast<Transfer*>(self);
    try {
      if (transfer.reply.status == 0) transfer.read_head();
      transfer.hung_up = !transfer.sink(transfer.reply, {bytes, count});
    } catch (...) {
      transfer.thrown = std::current_exception();
    }
    return transfer.hung_up || transfer.thrown ? CURL_WRITEFUNC_ERROR : count;
  }

  static int on_tick(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    return static_cast<Transfer*>(self)->stop.stop_requested() ? 1 : 0;
  }
};

class CurlWeb final : public Web {
 public:
  CurlWeb() : handle_(curl_easy_init(), curl_easy_cleanup) {
    if (!handle_) throw RunError("libcurl can't be started");
  }

  Reply get(const std::string& url, const std::vector<std::string>& headers, const BodySink& sink,
            const std::stop_token& stop) override {
    std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> list(nullptr, curl_slist_free_all);
    for (const std::string& header : headers) list.reset(curl_slist_append(list.release(), header.c_str()));
    Transfer transfer{handle_.get(), sink, stop};
    prepare(url);
    set(CURLOPT_HTTPHEADER, list.get());
    set(CURLOPT_WRITEFUNCTION, &Transfer::on_body);
    set(CURLOPT_WRITEDATA, &transfer);
    set(CURLOPT_XFERINFOFUNCTION, &Transfer::on_tick);
    set(CURLOPT_XFERINFODATA, &transfer);
    set(CURLOPT_NOPROGRESS, 0L);
    const CURLcode code = curl_easy_perform(handle_.get());

    transfer.read_head();
    Reply& reply = transfer.reply;
    const char* redirect = nullptr;
    curl_easy_getinfo(handle_.get(), CURLINFO_REDIRECT_URL, &redirect);
    if (redirect != nullptr) reply.redirect = redirect;
    curl_off_t retry_after = 0;
    curl_easy_getinfo(handle_.get(), CURLINFO_RETRY_AFTER, &retry_after);
    reply.retry_after = retry_after;
    curl_easy_reset(handle_.get());  // it keeps its connections, and forgets the pointers above
    if (transfer.thrown) std::rethrow_exception(transfer.thrown);
    throw_if_stopped(stop);
    if (code != CURLE_OK && !transfer.hung_up) reply.failure = curl_easy_strerror(code);
    reply.is_untrusted = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
    return reply;
  }

  std::unique_ptr<Digest> digest(const char* algorithm) const override {
    return std::make_unique<OpenSslDigest>(algorithm);
  }

 private:
  template <typename Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(handle_.get(), option, value);
  }

  void set_from(CURLoption option, std::initializer_list<const char*> variables) {
    if (const std::string value = first_variable(variables); !value.empty()) set(option, value.c_str());
  }

  // The libcurl of the archive and the wheel has no certificates of its own.
  void trust_the_system() {
    const char* own = nullptr;
    curl_easy_getinfo(handle_.get(), CURLINFO_CAINFO, &own);
    if (own == nullptr || may_read(own)) return;
    for (const char* bundle : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                               "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
      if (may_read(bundle)) return set(CURLOPT_CAINFO, bundle);
    }
  }

  void prepare(const std::string& url) {
    set(CURLOPT_URL, url.c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_USERAGENT, "mutoscope");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_BUFFERSIZE, 1L << 19);
    set(CURLOPT_CONNECTTIMEOUT, long{timeout()});
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, long{timeout()});
    trust_the_system();
    set_from(CURLOPT_CAINFO, {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"});
    set_from(CURLOPT_CAPATH, {"SSL_CERT_DIR"});
    // libcurl reads the other proxy variables itself, but this one only in lower case.
    if (url.starts_with("http://")) set_from(CURLOPT_PROXY, {"http_proxy", "HTTP_PROXY"});
  }

  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle_;
};

}  // namespace
}  // namespace mutoscope::hub

extern "C" mutoscope::hub::Web* mutoscope_create_web() { return new mutoscope::hub::CurlWeb; }
