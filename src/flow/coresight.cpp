#include "flow/coresight.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "flow/coresight_tree.h"

namespace hwtrace::flow {
namespace {

using recording::TraceUnit;
using Element = ocsd_generic_trace_elem;

constexpr std::size_t bulk_feed_size = 64 << 10;
constexpr std::size_t merging_feed_size = 16;
constexpr std::size_t hops_per_call = 1024;
constexpr Address max_arm_block_size = 4096;
constexpr unsigned a64_call_exception = 2;

Isa isa_of(ocsd_isa isa) {
  return isa == ocsd_isa_aarch64 ? Isa::a64 : isa == ocsd_isa_arm ? Isa::a32 : Isa::t32;
}

BranchKind kind_of(const Element& range) {
  const bool is_direct = range.last_i_type == OCSD_INSTR_BR;
  if (!is_direct && range.last_i_type != OCSD_INSTR_BR_INDIRECT) return BranchKind::none;
  if (range.last_instr_exec == 0) return BranchKind::conditional;
  switch (range.last_i_subtype) {
    case OCSD_S_INSTR_BR_LINK:
      return is_direct ? BranchKind::call : BranchKind::indirect_call;
    case OCSD_S_INSTR_V8_RET:
    case OCSD_S_INSTR_V7_IMPLIED_RET:
      return BranchKind::ret;
    case OCSD_S_INSTR_V8_ERET:
      return BranchKind::far_return;
    default:
      if (range.last_instr_cond != 0) return BranchKind::conditional;
      return is_direct ? BranchKind::jump : BranchKind::indirect_jump;
  }
}

// Linux puts the thread in CONTEXTIDR_EL2, which is traced as the VMID, when it runs at EL2.
std::optional<std::int32_t> thread_in(const TraceUnit& unit, const ocsd_pe_context& context) {
  constexpr std::uint32_t vmid_is_context_id = 1 << 15;
  if (unit.kind < TraceUnit::Kind::etm4) {
    if (context.ctxt_id_valid != 0) return context.context_id >> 8;  // the low byte is the ASID
  } else if ((unit.config & vmid_is_context_id) != 0 && context.vmid_valid != 0) {
    return context.vmid;
  } else if (context.ctxt_id_valid != 0) {
    return context.context_id;
  }
  return std::nullopt;
}

// A 32-bit kernel's addresses do not have bit 63 set.
const image::AddressSpace& space_with(const Context& context, Address address, Nanoseconds time) {
  const image::AddressSpace& usual = context.space_of(address);
  const bool may_be_kernel = address >> 31 == 1 && usual.find(address, time).mapping == nullptr;
  return may_be_kernel ? *context.kernel : usual;
}

class CoreSightDecoder final : public StreamDecoder {
 public:
  CoreSightDecoder(const Scene& scene, std::size_t index, ArmCode& code, Sink& sink)
      : scene_(scene),
        index_(index),
        stream_(scene.recording().streams[index]),
        code_(code),
        sink_(sink) {
    client_.on_element = [this](const TraceUnit& unit, std::uint64_t offset,
                                const Element& element) {
      offset_ = offset;
      take(core_of(unit), element);
    };
    client_.read_code = [this](const TraceUnit& unit, Address address, std::span<std::uint8_t> to) {
      return space_with(*core_of(unit).coming, address, code_time()).read(address, code_time(), to);
    };
    client_.on_damage = [this](std::uint64_t offset) { lose_all(GapReason::bad_packet, offset); };
  }

  Nanoseconds advance(Nanoseconds until) override {
    const auto& bursts = stream_.coresight.bursts;
    told_ = nullptr;
    while (tree_ || next_burst_ < bursts.size()) {
      if (!tree_ && stream_.timed && !has_stamps()) now_ = std::max(now_, bursts[next_burst_].time);
      if (stream_.timed && now_ >= until) break;
      if (!tree_) begin(bursts[next_burst_++]);
      if (!tree_->feed(until == end_of_time ? bulk_feed_size : merging_feed_size)) end_burst();
    }
    const bool done = !tree_ && next_burst_ == bursts.size();
    if (done) report_losses(stream_.bytes.size());
    flush();
    return done ? end_of_time : now_;
  }

 private:
  // A range waits for what comes after it, which tells where its last instruction went.
  struct Range {
    Address start = 0;
    Address end = 0;
    Isa isa = Isa::a64;
    BranchKind kind = BranchKind::none;
    bool taken = false;
  };
  struct Core {
    const TraceUnit* unit = nullptr;
    const Context* context = nullptr;
    const Context* coming = nullptr;  // from the next range on
    std::optional<Range> waiting;
    std::optional<Address> interrupted_at;
    bool following = false;
    bool lost = false;
    Address stopped_at = no_address;
  };
  struct Place {
    const Context* context = nullptr;
    Address start = 0;
    image::AddressSpace::Hit hit;
  };

  bool has_stamps() const {
    constexpr std::uint32_t stamps_enabled = 1 << 11;
    const std::vector<TraceUnit>& units = *stream_.coresight.units;
    return !units.empty() && units[0].has_virtual_time && (units[0].config & stamps_enabled) != 0;
  }

  Nanoseconds code_time() const { return burst_.time != 0 ? burst_.time : end_of_time; }

  const Context* locate(const TraceUnit& unit, std::int32_t tid) const {
    return scene_.locate(index_, code_time(), {.tid = tid, .cpu = unit.cpu}).context;
  }

  Core& core_of(const TraceUnit& unit) {
    Core& core = cores_[unit.trace_id];
    if (core.unit == nullptr) {
      core.unit = &unit;
      core.context = core.coming = locate(unit, burst_.tid);
    }
    return core;
  }

  void begin(const recording::Burst& burst) {
    burst_ = burst;
    place_ = {};
    report_losses(burst.offset);
    tree_.emplace(stream_, burst, client_);
  }

  void end_burst() {
    for (auto& [id, core] : cores_) stop(core);
    cores_.clear();
    tree_.reset();
  }

  void report_losses(std::uint64_t offset) {
    for (; next_loss_ < stream_.losses.size() && stream_.losses[next_loss_] <= offset;
         ++next_loss_) {
      lose_all(GapReason::data_lost, stream_.losses[next_loss_]);
    }
  }

  void lose_all(GapReason reason, std::uint64_t offset) {
    offset_ = offset;
    for (auto& [id, core] : cores_) lose(core, reason, no_address);
    if (!cores_.empty()) return;
    tell(scene_.locate(index_, code_time(), {.tid = burst_.tid, .cpu = burst_.cpu}).context);
    flush();
    sink_.on_event({.reason = reason, .time = now_, .offset = offset});
  }

  void flush() {
    if (!hops_.empty()) sink_.on_hops(hops_, now_);
    hops_.clear();
  }

  void tell(const Context* context) {
    if (told_ == context) return;
    flush();
    sink_.on_context(*(told_ = context), now_);
  }

  void report(const Core& core, Event event) {
    tell(core.context);
    flush();
    event.time = now_;
    sink_.on_event(event);
  }

  image::AddressSpace::Hit find(const Context& context, Address address) {
    if (place_.context != &context || address < place_.start || address >= place_.hit.end) {
      place_ = {&context, address,
                space_with(context, address, code_time()).find(address, code_time())};
    }
    return place_.hit;
  }

  void release(Core& core, Address target) {
    if (!core.waiting) return;
    const Range range = *std::exchange(core.waiting, std::nullopt);
    tell(core.context);
    for (Address start = range.start; start < range.end;) {
      const auto [mapping, mapping_end] = find(*core.context, start);
      if (mapping == nullptr) return;
      const Address end = std::min({range.end, mapping_end, start + max_arm_block_size});
      const bool is_last = end == range.end;
      const Block* block =
          code_.block(*mapping, start, end, range.isa, is_last ? range.kind : BranchKind::none);
      const bool taken = is_last && range.taken;
      hops_.push_back(code_.hop(block, taken ? target : block->end, taken));
      start = block->end;
    }
    if (hops_.size() >= hops_per_call) flush();
  }

  void stop(Core& core) {
    const Address next = core.waiting && !core.waiting->taken ? core.waiting->end : no_address;
    core.stopped_at = core.waiting ? core.waiting->end : core.interrupted_at.value_or(no_address);
    release(core, no_address);
    const auto interrupted_at = std::exchange(core.interrupted_at, std::nullopt);
    if (!std::exchange(core.following, false)) return;
    report(core, interrupted_at ? Event{.kind = EventKind::async_disabled, .at = *interrupted_at}
                                : Event{.kind = EventKind::disabled, .to = next});
  }

  void lose(Core& core, GapReason reason, Address at) {
    release(core, at);
    core.context = core.coming;
    core.interrupted_at.reset();
    core.following = false;
    core.lost = true;
    report(core, {.reason = reason, .at = at, .offset = offset_});
  }

  void take_range(Core& core, const Element& range) {
    if (range.st_addr >= range.en_addr) return;
    if (range.en_addr - range.st_addr > CoreSightTree::longest_walk) {
      return lose(core, GapReason::endless_loop, range.st_addr);
    }
    if (core.waiting && !core.waiting->taken && core.waiting->end != range.st_addr) stop(core);
    release(core, range.st_addr);
    if (const auto at = std::exchange(core.interrupted_at, std::nullopt); at && core.following) {
      report(core, {.kind = EventKind::async_branch, .at = *at, .to = range.st_addr});
    }
    core.context = core.coming;
    if (!std::exchange(core.following, true)) {
      report(core, {.kind = EventKind::enabled,
                    .resumed = core.stopped_at == range.st_addr,
                    .status = std::exchange(core.lost, false),
                    .at = range.st_addr});
    }
    const BranchKind kind = kind_of(range);
    core.waiting = {range.st_addr, range.en_addr, isa_of(range.isa), kind,
                    kind != BranchKind::none && range.last_instr_exec != 0};
  }

  void take_exception(Core& core, const Element& exception) {
    const Address at = exception.excep_ret_addr != 0 ? exception.en_addr : no_address;
    std::optional<Range>& last = core.waiting;
    if (last && last->isa == Isa::a64 && !last->taken && last->end == at &&
        exception.exception_number == a64_call_exception) {
      last->kind = BranchKind::syscall;
      last->taken = true;
      return;
    }
    release(core, at);
    if (!core.interrupted_at) core.interrupted_at = at;
  }

  void take_time(const TraceUnit& unit, Ticks stamp) {
    // perf's clock can be had only from a unit that counts the virtual timer.
    if (stream_.timed && !unit.has_virtual_time) return;
    const Nanoseconds time = std::min(stream_.time.to_nanoseconds(stamp), end_of_time - 1);
    if (time <= now_) return;
    flush();
    now_ = time;
  }

  void take(Core& core, const Element& element) {
    if (element.elem_type == OCSD_GEN_TRC_ELEM_INSTR_RANGE && tree_->has_walked_too_far()) return;
    switch (element.elem_type) {
      case OCSD_GEN_TRC_ELEM_INSTR_RANGE:
        return take_range(core, element);
      case OCSD_GEN_TRC_ELEM_EXCEPTION:
        return take_exception(core, element);
      case OCSD_GEN_TRC_ELEM_TIMESTAMP:
        return take_time(*core.unit, element.timestamp);
      case OCSD_GEN_TRC_ELEM_PE_CONTEXT:
        // A kernel without CONFIG_PID_IN_CONTEXTIDR leaves it at 0.
        if (const auto tid = thread_in(*core.unit, element.context)) {
          core.coming = locate(*core.unit, *tid == 0 && burst_.tid > 0 ? burst_.tid : *tid);
        }
        return;
      case OCSD_GEN_TRC_ELEM_ADDR_NACC:
        return lose(core,
                    tree_->has_walked_too_far() ? GapReason::endless_loop : GapReason::code_missing,
                    element.st_addr);
      case OCSD_GEN_TRC_ELEM_I_RANGE_NOPATH:
        return lose(core, GapReason::data_lost, element.st_addr);
      case OCSD_GEN_TRC_ELEM_TRACE_ON:
        if (element.trace_on_reason != TRACE_ON_OVERFLOW) return stop(core);
        return lose(core, GapReason::overflow, no_address);
      case OCSD_GEN_TRC_ELEM_NO_SYNC:
        if (element.unsync_eot_info == UNSYNC_OVERFLOW)
          return lose(core, GapReason::overflow, no_address);
        if (element.unsync_eot_info == UNSYNC_BAD_PACKET)
          return lose(core, GapReason::bad_packet, no_address);
        return stop(core);
      case OCSD_GEN_TRC_ELEM_ADDR_UNKNOWN:
      case OCSD_GEN_TRC_ELEM_EO_TRACE:
        return stop(core);
      default:
        return;
    }
  }

  const Scene& scene_;
  std::size_t index_;
  const recording::Stream& stream_;
  ArmCode& code_;
  Sink& sink_;
  CoreSightTree::Client client_;
  std::optional<CoreSightTree> tree_;
  recording::Burst burst_;
  std::size_t next_burst_ = 0;
  std::size_t next_loss_ = 0;
  std::uint64_t offset_ = 0;
  Nanoseconds now_ = 0;
  std::map<std::uint8_t, Core> cores_;  // by trace id
  Place place_;
  const Context* told_ = nullptr;
  std::vector<const Hop*> hops_;
};

}  // namespace

std::unique_ptr<StreamDecoder> make_coresight_decoder(const Scene& scene, std::size_t stream,
                                                      ArmCode& code, Sink& sink) {
  return std::make_unique<CoreSightDecoder>(scene, stream, code, sink);
}

}  // namespace hwtrace::flow
