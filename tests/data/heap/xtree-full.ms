desc: xtree.produce_report
cmd: ./spike
time_unit: ms
#-----------
snapshot=0
#-----------
time=2346
mem_heap_B=3000
mem_heap_extra_B=0
mem_stacks_B=0
heap_tree=detailed
n3: 3000 curB : currently allocated Bytes
 n3: 3000 0x109170: grab (spike.c:5)
  n1: 3000 0x1091A4: leak (spike.c:7)
   n0: 3000 0x109205: main (spike.c:15)
  n1: 0 0x1091C0: spike (spike.c:9)
   n0: 0 0x10920A: main (spike.c:16)
  n1: 0 0x1091E6: churn (spike.c:11)
   n0: 0 0x10920F: main (spike.c:17)
 n1: 0 0x1091C8: spike (spike.c:9)
  n0: 0 0x10920A: main (spike.c:16)
 n1: 0 0x1091EE: churn (spike.c:11)
  n0: 0 0x10920F: main (spike.c:17)
#-----------
snapshot=1
#-----------
time=2346
mem_heap_B=3
mem_heap_extra_B=0
mem_stacks_B=0
heap_tree=detailed
n3: 3 curBk : currently allocated Blocks
 n3: 3 0x109170: grab (spike.c:5)
  n1: 3 0x1091A4: leak (spike.c:7)
   n0: 3 0x109205: main (spike.c:15)
  n1: 0 0x1091C0: spike (spike.c:9)
   n0: 0 0x10920A: main (spike.c:16)
  n1: 0 0x1091E6: churn (spike.c:11)
   n0: 0 0x10920F: main (spike.c:17)
 n1: 0 0x1091C8: spike (spike.c:9)
  n0: 0 0x10920A: main (spike.c:16)
 n1: 0 0x1091EE: churn (spike.c:11)
  n0: 0 0x10920F: main (spike.c:17)
#-----------
snapshot=2
#-----------
time=2346
mem_heap_B=170936
mem_heap_extra_B=0
mem_stacks_B=0
heap_tree=detailed
n3: 170936 totB : total allocated Bytes
 n3: 170936 0x109170: grab (spike.c:5)
  n1: 102400 0x1091E6: churn (spike.c:11)
   n0: 102400 0x10920F: main (spike.c:17)
  n1: 65536 0x1091C0: spike (spike.c:9)
   n0: 65536 0x10920A: main (spike.c:16)
  n1: 3000 0x1091A4: leak (spike.c:7)
   n0: 3000 0x109205: main (spike.c:15)
 n1: 0 0x1091C8: spike (spike.c:9)
  n0: 0 0x10920A: main (spike.c:16)
 n1: 0 0x1091EE: churn (spike.c:11)
  n0: 0 0x10920F: main (spike.c:17)
#-----------
snapshot=3
#-----------
time=2346
mem_heap_B=54
mem_heap_extra_B=0
mem_stacks_B=0
heap_tree=detailed
n3: 54 totBk : total allocated Blocks
 n3: 54 0x109170: grab (spike.c:5)
  n1: 50 0x1091E6: churn (spike.c:11)
   n0: 50 0x10920F: main (spike.c:17)
  n1: 3 0x1091A4: leak (spike.c:7)
   n0: 3 0x109205: main (spike.c:15)
  n1: 1 0x1091C0: spike (spike.c:9)
   n0: 1 0x10920A: main (spike.c:16)
 n1: 0 0x1091C8: spike (spike.c:9)
  n0: 0 0x10920A: main (spike.c:16)
 n1: 0 0x1091EE: churn (spike.c:11)
  n0: 0 0x10920F: main (spike.c:17)
#-----------
snapshot=4
#-----------
time=2346
mem_heap_B=167936
mem_heap_extra_B=0
mem_stacks_B=0
heap_tree=detailed
n3: 167936 totFdB : total Freed Bytes
 n1: 102400 0x1091EE: churn (spike.c:11)
  n0: 102400 0x10920F: main (spike.c:17)
 n1: 65536 0x1091C8: spike (spike.c:9)
  n0: 65536 0x10920A: main (spike.c:16)
 n3: 0 0x109170: grab (spike.c:5)
  n1: 0 0x1091A4: leak (spike.c:7)
   n0: 0 0x109205: main (spike.c:15)
  n1: 0 0x1091C0: spike (spike.c:9)
   n0: 0 0x10920A: main (spike.c:16)
  n1: 0 0x1091E6: churn (spike.c:11)
   n0: 0 0x10920F: main (spike.c:17)
#-----------
snapshot=5
#-----------
time=2346
mem_heap_B=51
mem_heap_extra_B=0
mem_stacks_B=0
heap_tree=detailed
n3: 51 totFdBk : total Freed Blocks
 n1: 50 0x1091EE: churn (spike.c:11)
  n0: 50 0x10920F: main (spike.c:17)
 n1: 1 0x1091C8: spike (spike.c:9)
  n0: 1 0x10920A: main (spike.c:16)
 n3: 0 0x109170: grab (spike.c:5)
  n1: 0 0x1091A4: leak (spike.c:7)
   n0: 0 0x109205: main (spike.c:15)
  n1: 0 0x1091C0: spike (spike.c:9)
   n0: 0 0x10920A: main (spike.c:16)
  n1: 0 0x1091E6: churn (spike.c:11)
   n0: 0 0x10920F: main (spike.c:17)
