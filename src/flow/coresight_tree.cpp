#include "flow/coresight_tree.h"

#include <algorithm>
#include <bitset>
#include <mutex>
#include <utility>

#include "base/fail.h"

namespace hwtrace::flow {
namespace {

using UnitKind = recording::TraceUnit::Kind;

constexpr std::size_t frame_size = OCSD_DFRMTR_FRAME_SIZE;
// OpenCSD's cache of code reads out of bounds for an address whose end wraps around.
constexpr Address last_arm_code_address = ~Address{0} - 0x1000;
constexpr std::size_t max_packet_text = 1024;

// OpenCSD keeps its trees and kinds of decoder in lists that it does not lock.
std::mutex& opencsd_mutex() {
  static std::mutex mutex;
  return mutex;
}

// A decoder is costly to make, and a short burst holds few of a large machine's units.
std::bitset<128> trace_ids_in(Bytes frames) {
  std::bitset<128> ids;
  for (std::size_t at = 0; at < frames.size(); at += 2) {
    if (frames[at] & 1) ids.set(frames[at] >> 1);
  }
  return ids;
}

ocsd_trace_protocol_t protocol_of(UnitKind kind) {
  if (kind == UnitKind::etm3) return OCSD_PROTOCOL_ETMV3;
  return kind == UnitKind::ptm ? OCSD_PROTOCOL_PTM : OCSD_PROTOCOL_ETMV4I;
}

// When its return stack runs empty, the ETMv4 decoder resets itself and goes on with what it has
// freed. So it must halt instead, and be reset from outside.
int decoder_flags_for(const recording::TraceUnit& unit) {
  constexpr std::uint32_t return_stack = 1 << 12;
  const bool halts = unit.kind >= UnitKind::etm4 && (unit.config & return_stack) != 0;
  return OCSD_CREATE_FLG_FULL_DECODER | (halts ? OCSD_OPFLG_PKTDEC_HALT_BAD_PKTS : 0);
}

}  // namespace

CoreSightTree::CoreSightTree(const recording::Stream& stream, const recording::Burst& burst,
                             const Client& client)
    : client_(client), burst_(burst), bytes_(stream.bytes.contiguous_at(burst.offset)) {
  const std::size_t size = std::min<std::uint64_t>(bytes_.size(), burst.size);
  bytes_ = bytes_.first(burst.framed ? size - size % frame_size : size);
  const std::scoped_lock lock(opencsd_mutex());
  // Its one error log is not locked either, so it must take nothing.
  [[maybe_unused]] static const ocsd_err_t quiet = ocsd_def_errlog_init(OCSD_ERR_SEV_NONE, 0);
  tree_ = ocsd_create_dcd_tree(burst.framed ? OCSD_TRC_SRC_FRAME_FORMATTED : OCSD_TRC_SRC_SINGLE,
                               OCSD_DFRMTR_FRAME_MEM_ALIGN | OCSD_DFRMTR_RESET_ON_4X_FSYNC);
  if (tree_ == nullptr) fail("OpenCSD cannot make a decoder");
  // Units with different sinks can share a trace id, so the burst's own unit goes first.
  const std::vector<Unit>& units = *stream.coresight.units;
  const auto own = std::ranges::find(units, burst.cpu, &Unit::cpu);
  const std::bitset<128> ids = burst.framed ? trace_ids_in(bytes_) : 0;
  if (!units.empty()) add_decoder(own != units.end() ? *own : units.front());
  for (const Unit& unit : units) {
    if (ids[unit.trace_id]) add_decoder(unit);
  }
  if (client.on_packet) return;
  ocsd_dt_set_gen_elem_outfn(tree_, take_element, this);
  forget_code();
}

// The decoders of a tree share one cache of code, which knows neither cores nor processes.
void CoreSightTree::forget_code() {
  ocsd_dt_remove_mem_acc(tree_, 0, OCSD_MEM_SPACE_ANY);
  ocsd_dt_add_callback_trcid_mem_acc(tree_, 0, last_arm_code_address, OCSD_MEM_SPACE_ANY, give_code,
                                     this);
}

CoreSightTree::~CoreSightTree() {
  const std::scoped_lock lock(opencsd_mutex());
  ocsd_destroy_dcd_tree(tree_);
}

void CoreSightTree::add_decoder(const Unit& unit) {
  if (units_[unit.trace_id] != nullptr ||
      (burst_.framed && !OCSD_IS_VALID_CS_SRC_ID(unit.trace_id)))
    return;
  const ocsd_core_profile_t profile = unit.is_microcontroller ? profile_CortexM : profile_CortexA;
  const auto& id = unit.id;
  // From ETMv4.3 on a core can have pointer authentication, whose branches older ones lack.
  const bool may_authenticate = (id[1] >> 4 & 0xf) >= 3;
  const ocsd_etmv3_cfg etm3{id[0], unit.config, id[1], unit.trace_id, ARCH_V7, profile};
  const ocsd_ptm_cfg ptm{id[0], unit.config, id[1], unit.trace_id, ARCH_V7, profile};
  // The C API shows no packets of ETE, which is ETMv4 with a major version of 5.
  const bool is_ete = unit.kind == UnitKind::ete;
  const std::uint32_t version = is_ete ? 0x500 | (unit.architecture >> 12 & 0xf0) : id[1];
  const std::uint32_t depth = std::min(id[8], Etm4Screen::deepest);
  const ocsd_etmv4_cfg etm4{
      id[0],  version,     id[2],         depth,
      id[9],  id[10],      id[11],        id[12],
      id[13], unit.config, unit.trace_id, is_ete || may_authenticate ? ARCH_AA64 : ARCH_V8,
      profile};
  std::pair<const char*, const void*> decoder(OCSD_BUILTIN_DCD_ETMV4I, &etm4);
  if (unit.kind == UnitKind::etm3) decoder = {OCSD_BUILTIN_DCD_ETMV3, &etm3};
  if (unit.kind == UnitKind::ptm) decoder = {OCSD_BUILTIN_DCD_PTM, &ptm};
  const auto [name, config] = decoder;
  const int flags = client_.on_packet ? OCSD_CREATE_FLG_PACKET_PROC : decoder_flags_for(unit);
  unsigned char channel = 0;
  if (ocsd_dt_create_decoder(tree_, name, flags, config, &channel) != OCSD_OK) return;
  units_[unit.trace_id] = &unit;
  const Source& source = sources_.emplace_back(Source{this, &unit, Etm4Screen(depth)});
  ocsd_dt_attach_packet_callback(tree_, channel, OCSD_C_API_CB_PKT_MON,
                                 reinterpret_cast<void*>(take_packet), &source);
}

const CoreSightTree::Unit* CoreSightTree::unit_with(std::uint8_t trace_id) const {
  return burst_.framed ? units_[trace_id % units_.size()] : sources_.front().unit;
}

template <typename Call>
ocsd_datapath_resp_t CoreSightTree::guarded(Call call) noexcept {
  try {
    if (!failure_) call();
  } catch (...) {
    failure_ = std::current_exception();
  }
  return failure_ ? OCSD_RESP_FATAL_SYS_ERR : OCSD_RESP_CONT;
}

ocsd_datapath_resp_t CoreSightTree::take_element(const void* self, ocsd_trc_index_t index,
                                                 std::uint8_t trace_id,
                                                 const ocsd_generic_trace_elem* element) {
  auto& tree = *static_cast<CoreSightTree*>(const_cast<void*>(self));
  return tree.guarded([&] {
    const Unit* unit = tree.unit_with(trace_id);
    if (unit != nullptr) tree.client_.on_element(*unit, tree.burst_.offset + index, *element);
    if (element->elem_type == OCSD_GEN_TRC_ELEM_PE_CONTEXT) tree.forget_code();
  });
}

void CoreSightTree::take_packet(const void* source, ocsd_datapath_op_t operation,
                                ocsd_trc_index_t index, const void* packet, std::uint32_t /*size*/,
                                const std::uint8_t* /*bytes*/) {
  if (operation != OCSD_OP_DATA) return;
  auto& from = *static_cast<Source*>(const_cast<void*>(source));
  if (!from.tree->client_.on_packet) return from.tree->prepare_for(from, const_cast<void*>(packet));
  std::array<char, max_packet_text> text;
  text[0] = '\0';
  ocsd_pkt_str(protocol_of(from.unit->kind), packet, text.data(), text.size());
  from.tree->guarded([&] {
    from.tree->client_.on_packet(*from.unit, from.tree->burst_.offset + index, text.data());
  });
}

void CoreSightTree::prepare_for(Source& source, void* packet) {
  walked_ = 0;
  if (std::exchange(speaker_, &source) != &source) forget_code();
  if (source.unit->kind >= UnitKind::etm4)
    source.screen.check(*static_cast<ocsd_etmv4_i_pkt*>(packet));
}

std::uint32_t CoreSightTree::give_code(const void* self, ocsd_vaddr_t address,
                                       ocsd_mem_space_acc_t /*space*/, std::uint8_t trace_id,
                                       std::uint32_t size, std::uint8_t* to) {
  auto& tree = *static_cast<CoreSightTree*>(const_cast<void*>(self));
  tree.walked_ += size;
  if (tree.has_walked_too_far()) return 0;
  std::size_t count = 0;
  tree.guarded([&] {
    const Unit* unit = tree.unit_with(trace_id);
    if (unit != nullptr) count = tree.client_.read_code(*unit, address, {to, size});
  });
  return count;
}

ocsd_datapath_resp_t CoreSightTree::process(ocsd_datapath_op_t operation, Bytes bytes,
                                            std::uint32_t* used) {
  const auto response =
      ocsd_dt_process_data(tree_, operation, done_, bytes.size(), bytes.data(), used);
  if (failure_) std::rethrow_exception(failure_);
  return response;
}

bool CoreSightTree::feed(std::size_t size) {
  if (sources_.empty()) {
    client_.on_damage(burst_.offset);
    return false;
  }
  const Bytes rest = bytes_.subspan(done_);
  if (rest.empty()) {
    process(OCSD_OP_EOT);
    return false;
  }
  std::uint32_t used = 0;
  const Bytes part =
      rest.first(std::min(rest.size(), std::max(frame_size, size - size % frame_size)));
  const ocsd_datapath_resp_t response = process(OCSD_OP_DATA, part, &used);
  const std::size_t step = burst_.framed ? frame_size : 1;
  done_ += std::min(part.size(), std::max(step, (used + step - 1) / step * step));
  if (OCSD_DATA_RESP_IS_FATAL(response)) {
    client_.on_damage(burst_.offset + done_);
    process(OCSD_OP_RESET);
  }
  return true;
}

}  // namespace hwtrace::flow
