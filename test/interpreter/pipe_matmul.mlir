// c = a @ b. A producer fills rings of two slots, and two consumers take 16 rows of a tile each.
!array = !tile.view<f16, [["?", "?"]]>
!half = tensor<16x16xf16>
!total = tensor<16x16xf32>
!box = !tile.descriptor<!half>
!ring = !pipe.ring<!half, 2>
!staging = !pipe.ring<!half, 1>
!buffer = !pipe.buffer<!half, 0>
!barriers = !pipe.barriers<2>
!fragment = !pipe.fragment<!half, 16>
#one = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>
#two = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>

func.func @matmul(%a: !array, %b: !array, %c: !array, %programs: i64, %steps: i32) {
  %0 = arith.constant 0 : i32
  %1 = arith.constant 1 : i32
  %2 = arith.constant 2 : i32
  %16 = arith.constant 16 : i32
  %32 = arith.constant 32 : i32
  %true = arith.constant true
  %a_box = "tile.describe"(%a) {order = [0, 1]} : (!array) -> !box
  %b_box = "tile.describe"(%b) {order = [0, 1]} : (!array) -> !box
  %c_box = "tile.describe"(%c) {order = [0, 1]} : (!array) -> !box
  "tile.grid"(%programs) ({
  ^bb0(%program: i64):
    %a0 = "pipe.alloc"() : () -> !ring
    %a1 = "pipe.alloc"() : () -> !ring
    %bs = "pipe.alloc"() : () -> !ring
    %c0 = "pipe.alloc"() : () -> !staging
    %c1 = "pipe.alloc"() : () -> !staging
    %full = "pipe.init"() {count = 3} : () -> !barriers
    %free = "pipe.init"() {count = 2} : () -> !barriers
    %tile = arith.trunci %program : i64 to i32
    %row0 = arith.muli %tile, %32 : i32
    %row1 = arith.addi %row0, %16 : i32
    "pipe.specialize"() ({
      // This consumer waits for a dot only after it has started the next.
      "pipe.partition"() ({
        %zero = arith.constant dense<0.0> : !total
        %sum = scf.for %i = %0 to %steps step %1 iter_args(%before = %zero) -> !total : i32 {
          %slot = arith.remsi %i, %2 : i32
          %lap = arith.divsi %i, %2 : i32
          %parity = arith.andi %lap, %1 : i32
          "pipe.wait"(%full, %slot, %parity) : (!barriers, i32, i32) -> () loc("wait0":1:1)
          %lhs = "pipe.slot"(%a0, %slot) : (!ring, i32) -> !buffer loc("slot0":1:1)
          %rhs = "pipe.slot"(%bs, %slot) : (!ring, i32) -> !buffer
          %dot = "pipe.dot"(%lhs, %rhs, %before) : (!buffer, !buffer, !total) -> !total loc("dot0":1:1)
          %after = "pipe.await"(%dot) {pending = 1, operandSegmentSizes = #one, resultSegmentSizes = #one} : (!total) -> !total
          %last = arith.xori %slot, %1 : i32
          %has_last = arith.cmpi ne, %i, %0 : i32
          "pipe.arrive"(%free, %last, %has_last) : (!barriers, i32, i1) -> () loc("arrive0":1:1)
          scf.yield %after : !total
        }
        %done = "pipe.await"(%sum) {pending = 0, operandSegmentSizes = #one, resultSegmentSizes = #one} : (!total) -> !total loc("await0":1:1)
        %result = arith.truncf %done : !total to !half loc("narrow0":1:1)
        %out = "pipe.slot"(%c0, %0) : (!staging, i32) -> !buffer
        "pipe.write"(%out, %result) : (!buffer, !half) -> () loc("write0":1:1)
        "pipe.store"(%c_box, %out, %row0, %0) : (!box, !buffer, i32, i32) -> () loc("store0":1:1)
        "pipe.drain"() : () -> () loc("drain0":1:1)
      }) {warps = 4, registers = 240} : () -> ()
      // This one takes its left operand through registers, and waits for each dot at once.
      "pipe.partition"() ({
        %zero = arith.constant dense<0.0> : !total
        %sum = scf.for %i = %0 to %steps step %1 iter_args(%before = %zero) -> !total : i32 {
          %slot = arith.remsi %i, %2 : i32
          %lap = arith.divsi %i, %2 : i32
          %parity = arith.andi %lap, %1 : i32
          "pipe.wait"(%full, %slot, %parity) : (!barriers, i32, i32) -> () loc("wait1":1:1)
          %lhs = "pipe.slot"(%a1, %slot) : (!ring, i32) -> !buffer
          %rhs = "pipe.slot"(%bs, %slot) : (!ring, i32) -> !buffer
          %held = "pipe.read"(%lhs) : (!buffer) -> !half loc("read1":1:1)
          %packed = "pipe.pack"(%held) : (!half) -> !fragment
          %dot = "pipe.dot"(%packed, %rhs, %before) : (!fragment, !buffer, !total) -> !total loc("dot1":1:1)
          %after:2 = "pipe.await"(%dot, %packed) {pending = 0, operandSegmentSizes = #two, resultSegmentSizes = #two} : (!total, !fragment) -> (!total, !fragment)
          "pipe.arrive"(%free, %slot, %true) : (!barriers, i32, i1) -> () loc("arrive1":1:1)
          scf.yield %after#0 : !total
        }
        %result = arith.truncf %sum : !total to !half loc("narrow1":1:1)
        %out = "pipe.slot"(%c1, %0) : (!staging, i32) -> !buffer
        "pipe.write"(%out, %result) : (!buffer, !half) -> () loc("write1":1:1)
        "pipe.store"(%c_box, %out, %row1, %0) : (!box, !buffer, i32, i32) -> () loc("store1":1:1)
        "pipe.drain"() : () -> () loc("drain1":1:1)
      }) {warps = 4, registers = 240} : () -> ()
      "pipe.partition"() ({
        scf.for %i = %0 to %steps step %1 : i32 {
          %slot = arith.remsi %i, %2 : i32
          %lap = arith.divsi %i, %2 : i32
          %parity = arith.andi %lap, %1 : i32
          %other = arith.xori %parity, %1 : i32
          "pipe.wait"(%free, %slot, %other) : (!barriers, i32, i32) -> () loc("wait2":1:1)
          %k = arith.muli %i, %16 : i32
          %top = "pipe.slot"(%a0, %slot) : (!ring, i32) -> !buffer
          %bottom = "pipe.slot"(%a1, %slot) : (!ring, i32) -> !buffer
          %right = "pipe.slot"(%bs, %slot) : (!ring, i32) -> !buffer
          "pipe.load"(%a_box, %top, %full, %slot, %row0, %k) : (!box, !buffer, !barriers, i32, i32, i32) -> () loc("load_top":1:1)
          "pipe.load"(%a_box, %bottom, %full, %slot, %row1, %k) : (!box, !buffer, !barriers, i32, i32, i32) -> () loc("load_bottom":1:1)
          "pipe.load"(%b_box, %right, %full, %slot, %k, %0) : (!box, !buffer, !barriers, i32, i32, i32) -> () loc("load_right":1:1)
        }
      }) {warps = 1, registers = 24} : () -> ()
    }) : () -> ()
  }) : (i64) -> ()
  return
}
