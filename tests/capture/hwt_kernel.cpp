#include "capture/hwt_kernel.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include "base/bytes.h"

namespace hwtrace::test {
namespace {

constexpr int hwt_ident = 7;
constexpr int hwt_thread_mode = 1;
constexpr std::uint64_t hwt_page = 4096;

template <typename T>
T* pointer_at(const std::uint8_t* request, std::size_t offset) {
  return reinterpret_cast<T*>(load<std::uintptr_t>(request + offset));
}

}  // namespace

HwtKernel::HwtKernel(std::string backend) : backend_(std::move(backend)) {
  has_pt = backend_ == "pt";
  put("/dev/hwt", "");
}

UniqueFd HwtKernel::open(const std::string& path, int flags) {
  const std::lock_guard lock(mutex);
  UniqueFd file = StandInSystem::open(path, flags);
  if (file)
    node_of_descriptor_[file.get()] =
        path == "/dev/hwt" ? -1 : std::stoi(path.substr(path.rfind('_') + 1));
  return file;
}

std::optional<std::uint32_t> HwtKernel::sysctl(const std::string& name) {
  if (has_pt || !name.starts_with("dev.coresight_etm4x.0.idr")) return std::nullopt;
  const std::map<char, std::uint32_t> registers = {
      {'0', 0x28000ea1}, {'1', 0x4100f403}, {'2', 0x488}, {'4', 0x11170004}};
  return registers.contains(name.back()) ? registers.at(name.back()) : 0;
}

int HwtKernel::ioctl(int descriptor, unsigned long request, std::uintptr_t argument) {
  const std::lock_guard lock(mutex);
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(argument);
  const int index = node_of_descriptor_.at(descriptor);
  if (index == -1) return request == 0x80404200 ? allocate(bytes) : refuse(ENXIO);
  switch (request) {
    case 0x80104201:
      return start();
    case 0x80204203:
      return get_records(bytes);
    case 0x80204204:
      return get_position(nodes_.at(index), bytes);
    case 0x80204205:
      return set_config(bytes);
    default:  // STOP and SVC_BUF panic, and the kernel ignores an unknown number
      broken_rules.push_back(fmt::format("ioctl {:#x}", request));
      return 0;
  }
}

int HwtKernel::allocate(const std::uint8_t* request) {
  if (alloc_error != 0) return refuse(alloc_error);
  if (mode_ != 0) return refuse(EEXIST);
  buffer_size_ = load<std::uint64_t>(request);
  if (buffer_size_ == 0 || buffer_size_ % hwt_page != 0) return refuse(EINVAL);
  if (backend_ != pointer_at<const char>(request, 32)) return refuse(ENODEV);
  mode_ = load<int>(request + 8);
  *pointer_at<int>(request, 40) = hwt_ident;
  if (mode_ == hwt_thread_mode)
    return load<int>(request + 12) > 0 ? create_thread() : refuse(ENXIO);
  const std::uint64_t cpus = *pointer_at<std::uint64_t>(request, 16);
  if (mode_ != 2 || load<std::uint64_t>(request + 24) < 8) return refuse(ENXIO);
  for (int cpu = 0; cpu < 64; ++cpu) {
    if ((cpus >> cpu & 1) != 0) add_node(cpu);
  }
  return cpus != 0 ? 0 : refuse(ENODEV);
}

int HwtKernel::set_config(const std::uint8_t* request) {
  if (running_) return refuse(ENXIO);
  const auto size = load<std::uint64_t>(request + 16);
  if (size > hwt_page) return refuse(EFBIG);
  if (load<int>(request) != 0) broken_rules.emplace_back("threads would wait for a WAKEUP");
  config.assign(pointer_at<std::uint8_t>(request, 8), pointer_at<std::uint8_t>(request, 8) + size);
  return 0;
}

int HwtKernel::start() {
  if (std::exchange(running_, true)) return refuse(ENXIO);
  if (config.size() != (has_pt ? 72 : 816)) {
    broken_rules.emplace_back("START with no config");
  } else if (has_pt && filters().size() > address_ranges) {
    broken_rules.emplace_back("START with a range that the CPU lacks");
  }
  return 0;
}

int HwtKernel::get_records(const std::uint8_t* request) {
  int& count = *pointer_at<int>(request, 8);
  if (count < 1 || count > 1024) return refuse(ENXIO);
  if (load<int>(request + 16) != 0) broken_rules.emplace_back("RECORD_GET would block");
  count = std::min<int>(count, records_.size());
  for (int index = 0; index < count; ++index, records_.pop_front()) {
    store(pointer_at<std::uint8_t>(request, 0) + 1056 * index, records_.front());
  }
  return 0;
}

int HwtKernel::get_position(const Node& node, const std::uint8_t* request) {
  if (!running_ && mode_ != hwt_thread_mode) broken_rules.emplace_back("BUFPTR_GET before START");
  const std::uint64_t position = counts_laps ? node.position : node.position % buffer_size_;
  *pointer_at<int>(request, 0) = static_cast<int>(position / hwt_page);
  *pointer_at<std::uint64_t>(request, 8) = position % hwt_page;
  return 0;
}

void* HwtKernel::mmap(std::size_t size, int protection, int descriptor, std::uint64_t offset) {
  const std::lock_guard lock(mutex);
  errno = ENXIO;
  if (protection != PROT_READ || offset != 0 || size != buffer_size_) return MAP_FAILED;
  return nodes_.at(node_of_descriptor_.at(descriptor)).memory.map(protection);
}

std::uint8_t* HwtKernel::queue(int type) {
  std::uint8_t* record = records_.emplace_back().data();
  store(record, type);
  return record;
}

// Its pages are not cleared.
void HwtKernel::add_node(int index) {
  nodes_.emplace(index, Node{SharedMemory(buffer_size_, 0xa5)});
  put(fmt::format("/dev/hwt_{}_{}", hwt_ident, index), "");
}

int HwtKernel::create_thread() {
  const std::lock_guard lock(mutex);
  const int index = static_cast<int>(nodes_.size());
  add_node(index);
  store(queue(4) + 8, index);
  return index;
}

void HwtKernel::report_image(int type, const std::string& path, Address address, Address base) {
  const std::lock_guard lock(mutex);
  std::uint8_t* record = queue(type);
  path.copy(reinterpret_cast<char*>(record + 8), 1023);
  store(record + 1032, address);
  store(record + 1040, base);
}

void HwtKernel::run(std::int32_t /*pid*/, const std::string& path, AddressRange /*code*/) {
  if (mode_ == hwt_thread_mode) report_image(2, path, 0);
}

std::uint64_t HwtKernel::rtit_ctl() {
  return load<std::uint64_t>(config.data()) &
         (rtit::user | rtit::kernel | rtit::branches | rtit::mtc);
}

std::vector<AddressRange> HwtKernel::filters() {
  std::vector<AddressRange> ranges(load<int>(&config[16]));
  for (std::size_t index = 0; index < ranges.size(); ++index)
    ranges[index] = load<AddressRange>(&config[24 + 16 * index]);
  return ranges;
}

// The position lags: it moves at the interrupt after each page, between two packets.
void HwtKernel::emit(int index, Bytes packets) {
  const std::lock_guard lock(mutex);
  if (!running_) return;
  Node& node = nodes_.at(index);
  const std::uint64_t first_page = node.ring.written / hwt_page;
  node.ring.write(packets);
  for (std::uint64_t page = first_page; page < node.ring.written / hwt_page; ++page) {
    node.position = node.ring.written;
    store(queue(6) + 8, index);
  }
}

void HwtKernel::restart_ring(int index) {
  const std::lock_guard lock(mutex);
  nodes_.at(index).ring.written = 0;
}

void HwtKernel::exit() {
  const std::lock_guard lock(mutex);
  for (auto& [index, node] : nodes_) node.position = node.ring.written;
}

}  // namespace hwtrace::test
