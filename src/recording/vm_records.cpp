#include "recording/vm_records.h"

#include <algorithm>
#include <utility>

#include "base/cursor.h"
#include "recording/recording.h"

namespace hwtrace::recording {

void assign_to_named_machine(Recording& recording) {
  const auto record = std::ranges::find(recording.private_records,
                                        static_cast<std::uint16_t>(VmRecord::machine_identity),
                                        &PrivateRecord::kind);
  if (record == recording.private_records.end()) return;
  const std::int32_t machine =
      Cursor(record->body, "the record that names a guest").read<MachineIdentity>().machine;
  for (Stream& stream : recording.streams) stream.machine = machine;
  for (Change& change : recording.changes) change.task.machine = machine;
  for (StoredFile& file : recording.files) file.machine = machine;
  for (Switch& change : recording.switches) {
    change.task.machine = machine;
    change.task.vcpu = std::exchange(change.cpu, -1);
  }
  for (Note& note : recording.notes) {
    if (note.kind == NoteKind::kallsyms) note.task.machine = machine;
  }
}

}  // namespace hwtrace::recording
