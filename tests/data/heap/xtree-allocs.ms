desc: xtree.produce_report
cmd: ./spike
time_unit: ms
#-----------
snapshot=0
#-----------
time=2996
mem_heap_B=3000
mem_heap_extra_B=0
mem_stacks_B=0
heap_tree=detailed
n1: 3000 curB : currently allocated Bytes
 n1: 3000 0x109170: grab (spike.c:5)
  n1: 3000 0x1091A4: leak (spike.c:7)
   n0: 3000 0x109205: main (spike.c:15)
#-----------
snapshot=1
#-----------
time=2996
mem_heap_B=3
mem_heap_extra_B=0
mem_stacks_B=0
heap_tree=detailed
n1: 3 curBk : currently allocated Blocks
 n1: 3 0x109170: grab (spike.c:5)
  n1: 3 0x1091A4: leak (spike.c:7)
   n0: 3 0x109205: main (spike.c:15)
