#include "ranks/mpi/channel.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <thread>

#include "core/stop.h"
#include "core/text.h"
#include "mutoscope/error.h"
#include "platform/machine.h"

namespace mutoscope::mpi {
namespace {

// MPI counts in ints, and takes as much memory again for a sum.
constexpr int64_t kMostBytesAtOnce = int64_t{8} << 20;

void in_parts(const Tensor& x, const std::function<void(std::byte* part, int bytes)>& body) {
  std::byte* data = x.reshape({x.count()}).data();
  for (int64_t done = 0; done < x.bytes(); done += kMostBytesAtOnce)
    body(data + done, static_cast<int>(std::min(kMostBytesAtOnce, x.bytes() - done)));
}

}  // namespace

void check(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> words{};
  int length = 0;
  MPI_Error_string(status, words.data(), &length);
  throw RunError(concat("the ranks can't reach each other: ", words.data()));
}

Channel::Channel(std::stop_token stop) : stop_(std::move(stop)) {
  int level = 0;
  if (MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level) != MPI_SUCCESS || level < MPI_THREAD_SERIALIZED)
    throw InputError("it can't start with threads");
  check(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
}

void Channel::call(const std::function<int()>& function) {
  const std::scoped_lock lock(mutex_);
  check(function());
}

void Channel::start(const std::vector<Tensor>& memory, const Operation& operation) {
  throw_if_stopped(stop_);
  Pending& pending = pending_.emplace_back(memory);
  call([&] { return operation(&pending.request); });
}

void Channel::complete(const std::vector<Tensor>& memory, const Operation& operation) {
  start(memory, operation);
  complete_the_last();
}

void Channel::complete_the_rest() {
  while (!pending_.empty()) complete_the_last();
}

void Channel::complete_the_last() {
  // Data moves only while MPI is called. A longer wait is for a rank that is busy, and that may need this core.
  constexpr double kEagerSeconds = 0.02;
  const Stopwatch waited;
  for (int done = 0;;) {
    call([&] { return MPI_Test(&pending_.back().request, &done, MPI_STATUS_IGNORE); });
    if (done != 0) break;
    throw_if_stopped(stop_);
    waited.seconds() < kEagerSeconds ? std::this_thread::yield()
                                     : std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  pending_.pop_back();
}

std::shared_ptr<MpiGroup> MpiGroup::of(Channel& channel, MPI_Comm communicator) {
  int rank = 0;
  int size = 0;
  channel.call([&] { return MPI_Comm_rank(communicator, &rank); });
  channel.call([&] { return MPI_Comm_size(communicator, &size); });
  return std::make_shared<MpiGroup>(channel, communicator, rank, size);
}

void MpiGroup::sum(const Tensor& x) { reduce(x, Collective::sum_floats); }

void MpiGroup::broadcast(const Tensor& x) {
  if (rank() != 0) std::fill_n(x.reshape({x.count()}).data(), x.bytes(), std::byte());
  reduce(x, Collective::join_bits);
}

// Each round takes the next stretch of every rank's share, so that MPI's counts and its own buffers stay small.
void MpiGroup::all_to_all(const Tensor& x, const Tensor& y) {
  const int64_t share = x.bytes() / size();
  const int64_t most = kMostBytesAtOnce / size();
  for (int64_t done = 0; done < share; done += most) {
    const Exchange round{last_.number + 1, static_cast<int>(std::min(most, share - done)), Collective::all_to_all};
    channel_.complete({x, y}, [&](MPI_Request* request) {
      return start_all_to_all(x.data() + done, y.data() + done, share, round, request);
    });
  }
}

void MpiGroup::reduce(const Tensor& x, Collective collective) {
  in_parts(x, [&](std::byte* part, int bytes) {
    const Exchange exchange{last_.number + 1, bytes, collective};
    channel_.complete({x}, [&](MPI_Request* request) { return start_reduction(part, exchange, request); });
  });
}

int MpiGroup::start_reduction(std::byte* data, const Exchange& exchange, MPI_Request* request) {
  last_ = exchange;
  if (exchange.collective == Collective::sum_floats)
    return MPI_Iallreduce(MPI_IN_PLACE, data, exchange.bytes / 4, MPI_FLOAT, MPI_SUM, communicator_, request);
  return MPI_Iallreduce(MPI_IN_PLACE, data, exchange.bytes, MPI_BYTE, MPI_BOR, communicator_, request);
}

// MPI frees the types once the exchange has ended.
int MpiGroup::start_all_to_all(const std::byte* from, std::byte* to, int64_t stride, const Exchange& exchange,
                               MPI_Request* request) {
  last_ = exchange;
  MPI_Datatype stretch = MPI_DATATYPE_NULL;
  MPI_Datatype spaced = MPI_DATATYPE_NULL;
  check(MPI_Type_contiguous(exchange.bytes, MPI_BYTE, &stretch));
  check(MPI_Type_create_resized(stretch, 0, stride, &spaced));
  check(MPI_Type_commit(&spaced));
  const int status = MPI_Ialltoall(from, 1, spaced, to, 1, spaced, communicator_, request);
  MPI_Type_free(&spaced);
  MPI_Type_free(&stretch);
  return status;
}

void MpiGroup::catch_up() {
  // The exchange is coded as one number, so that the largest is the latest.
  constexpr int64_t kSizes = kMostBytesAtOnce + 1;
  constexpr int64_t kCollectives = 3;
  int64_t code = (last_.number * kSizes + last_.bytes) * kCollectives + static_cast<int64_t>(last_.collective);
  const Tensor codes = Tensor::empty({1}, DType::i64);
  std::memcpy(codes.data(), &code, sizeof code);
  channel_.complete({codes}, [&](MPI_Request* request) {
    return MPI_Iallreduce(MPI_IN_PLACE, codes.data(), 1, MPI_INT64_T, MPI_MAX, aside_->communicator_, request);
  });
  std::memcpy(&code, codes.data(), sizeof code);
  const Exchange latest{code / kCollectives / kSizes, static_cast<int>(code / kCollectives % kSizes),
                        static_cast<Collective>(code % kCollectives)};
  if (latest.number == last_.number) return;
  const bool is_reduction = latest.collective != Collective::all_to_all;
  const Tensor zeros = Tensor::zeros({2, is_reduction ? 1 : size(), latest.bytes}, DType::u8);
  channel_.start({zeros}, [&](MPI_Request* request) {
    if (is_reduction) return start_reduction(zeros.data(), latest, request);
    return start_all_to_all(zeros[0].data(), zeros[1].data(), latest.bytes, latest, request);
  });
}

std::shared_ptr<MpiGroup> MpiGroup::split(int number) {
  return derive([&](MPI_Comm* part) { return MPI_Comm_split(communicator_, number, rank(), part); });
}

std::shared_ptr<MpiGroup> MpiGroup::on_this_machine() {
  return derive([&](MPI_Comm* part) {
    return MPI_Comm_split_type(communicator_, MPI_COMM_TYPE_SHARED, rank(), MPI_INFO_NULL, part);
  });
}

// Splitting can only block, so first all must be seen to be coming.
std::shared_ptr<MpiGroup> MpiGroup::derive(const std::function<int(MPI_Comm*)>& make) {
  wait_for_all(*this);
  MPI_Comm part = MPI_COMM_NULL;
  channel_.call([&] { return make(&part); });
  return of(channel_, part);
}

}  // namespace mutoscope::mpi
