// The Python that this kernel mirrors. Made by `python -m dnc._runtime`.
#pragma once

namespace dnc {

constexpr char kEquations[] =
    "dnc/_models/baselines/lstm.py=c030afa90c8c4fb5 "
    "dnc/_models/controller.py=e8a0e39e21bd8897 "
    "dnc/_models/layers.py=5f6a535c13a9f91e "
    "dnc/_models/memory/base.py=92b29446febbdbd2 "
    "dnc/_models/memory/dnc.py=20e9da6633e35bb5 "
    "dnc/_models/memory/ntm.py=ce179677eb67028e "
    "dnc/_models/memory/regularised.py=91f431c61007a7fd "
    "dnc/_models/memory/sam.py=6f9470d64382bed6 "
    "dnc/_models/memory/sdnc.py=4cd65f6a30448ac4 "
    "dnc/_models/memory/sparse.py=37fdebcda894401f "
    "dnc/_models/network.py=6df76791a90f2c81 "
    "dnc/_runtime/scan.py=c878f690a8962293 "
    "dnc/addressing.py=4d0a12326ca7c792 ";

}  // namespace dnc
