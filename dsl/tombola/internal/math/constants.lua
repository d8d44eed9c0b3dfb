-- Written by scripts/fit-math, which says what each polynomial stands for. Coefficients come highest first.
-- `ln2`, `half_pi`, `log2e` and `two_thirds` are sums of floats. `turns_per_radian` is 1 / (2 pi) in words,
-- the integer part first.
return {
  f32 = {
    ln2 = {
      0x1.62e43p-1, -0x1.05c61p-29,
    },
    half_pi = {
      0x1.921fb6p+0, -0x1.777a5cp-25, -0x1.ee59dap-50,
    },
    log2e = {
      0x1.715476p+0, 0x1.4ae0cp-26,
    },
    two_thirds = {
      0x1.555556p-1, -0x1.555556p-26,
    },
    turns_per_radian = {
      0x00000000, 0x28be60db, 0x9391054a, 0x7f09d5f4, 0x7d4d3770, 0x36d8a566,
      0x4f10e410, 0x7f9458ea,
    },
    exp = {
      0x1.6c8c08p-10, 0x1.120afap-7, 0x1.555584p-5, 0x1.5554dep-3, 0x1p-1,
    },
    log = {
      -0x1.3670bap-4, 0x1.03d4d8p-3, -0x1.0d41ecp-3, 0x1.230b0cp-3, -0x1.547b32p-3, 0x1.999e64p-3,
      -0x1.000232p-2, 0x1.555556p-2, -0x1.fffffep-2,
    },
    sin = {
      -0x1.9aa42p-13, 0x1.110bccp-7, -0x1.555552p-3,
    },
    cos = {
      0x1.9a77a2p-16, -0x1.6c0e56p-10, 0x1.55554ep-5, -0x1p-1,
    },
    sin_pi = {
      0x1.407faap-4, -0x1.328054p-1, 0x1.466b28p+1, -0x1.4abbd8p+2, 0x1.921fb6p+1,
    },
    cos_pi = {
      0x1.c1ac2ep-3, -0x1.54f172p+0, 0x1.03bcdp+2, -0x1.3bd3a2p+2, 0x1.fffffep-1,
    },
    erfinv_middle = {
      0x1.49c45cp-31, -0x1.72709ap-28, -0x1.2c09dcp-26, 0x1.dfc574p-22, -0x1.df7344p-20, -0x1.aa1946p-17,
      0x1.9951dep-13, -0x1.b66af2p-11, -0x1.7810ap-8, 0x1.eedbeep-3, 0x1.9fa074p+0,
    },
    erfinv_tail = {
      -0x1.0d4bb2p-12, 0x1.ec3558p-11, -0x1.c5ebfep-10, 0x1.47f5dap-9, -0x1.eac56p-9, 0x1.5fdfcp-8,
      0x1.0158a2p+0, 0x1.8abcc4p+1,
    },
    lgamma_1 = {
      0x1.1e09c8p-7, -0x1.3745e8p-5, 0x1.40833ep-4, -0x1.bde242p-4, 0x1.04b5cap-3, -0x1.288a64p-3,
      0x1.5b5db8p-3, -0x1.a8ae4ap-3, 0x1.1511dap-2, -0x1.9a4d48p-2, 0x1.a51a68p-1, -0x1.2788dp-1,
    },
    lgamma_2 = {
      -0x1.47878p-12, 0x1.28fafap-11, -0x1.2e757p-10, 0x1.799444p-9, -0x1.e470b6p-8, 0x1.51347ap-6,
      -0x1.13df96p-4, 0x1.4a34ccp-2, 0x1.b0ee6p-2,
    },
    stirling = {
      -0x1.6a37e4p-9, 0x1.55554cp-4,
    },
    exp2 = {
      0x1.426feep-13, 0x1.5ef4a2p-10, 0x1.3b2c6p-7, 0x1.c6af9ep-5, 0x1.ebfbdep-3, 0x1.62e43p-1,
    },
    atanh = {
      0x1.d81548p-3, 0x1.2479fcp-2, 0x1.9999a4p-2,
    },
    erf = {
      0x1.4c2f4cp-14, -0x1.a5099ep-11, 0x1.542deep-8, -0x1.b7fe8ep-6, 0x1.ce2d5p-4, -0x1.81274p-2,
      0x1.06eba8p-3,
    },
    erfc = {
      -0x1.6184fp-10, 0x1.f36ea4p-11, 0x1.1dacf4p-7, -0x1.047bfap-7, -0x1.bc349p-5, 0x1.4ff59p-3,
      -0x1.54077cp-3, -0x1.7bf5aap-4, 0x1.46e80ep+0,
    },
    quantile_far_tail = {
      0x1.7b0bcap-18, -0x1.5b7e4p-16, 0x1.3d730ep-14, -0x1.c2077cp-13, -0x1.234d4ap-13, 0x1.02a30cp+0,
      0x1.3664dep+2,
    },
  },
  f64 = {
    ln2 = {
      0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56,
    },
    half_pi = {
      0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110,
    },
    log2e = {
      0x1.71547652b82fep+0, 0x1.777d0ffda0d24p-56,
    },
    two_thirds = {
      0x1.5555555555555p-1, 0x1.5555555555555p-55,
    },
    turns_per_radian = {
      0x0000000000000000, 0x28be60db9391054a, 0x7f09d5f47d4d3770, 0x36d8a5664f10e410,
      0x7f9458eaf7aef158, 0x6dc91b8e909374b8, 0x01924bba82746487, 0x3f877ac72c4a69cf,
      0xba208d7d4baed121, 0x3a671c09ad17df90, 0x4e64758e60d4ce7d, 0x272117e2ef7e4a0e,
      0xc7fe25fff7816603, 0xfbcbc462d6829b47, 0xdb4d9fb3c9f2c26d, 0xd3d18fd9a797fa8b,
      0x5d49eeb1faf97c5e, 0xcf41ce7de294a4ba, 0x9afed7ec47e35742, 0x1580cc11bf1edaea,
    },
    exp = {
      0x1.1f252736b711fp-29, 0x1.af4f17317b7b2p-26, 0x1.27e50936aac5p-22, 0x1.71de018c7971dp-19,
      0x1.a01a01943c955p-16, 0x1.a01a01ac26457p-13, 0x1.6c16c16c19292p-10, 0x1.1111111110047p-7,
      0x1.5555555555551p-5, 0x1.5555555555557p-3, 0x1p-1,
    },
    log = {
      -0x1.8cfb941490397p-6, 0x1.cd964061298ebp-5, -0x1.fc43ba2a5f587p-5, 0x1.bb50763b30897p-5,
      -0x1.b65b9ee3af347p-5, 0x1.dd2cc15aca063p-5, -0x1.00adecf06b0fep-4, 0x1.115b017eb2612p-4,
      -0x1.248b6052b3f16p-4, 0x1.3b0ee710056a1p-4, -0x1.55556aaf51262p-4, 0x1.745d454b217afp-4,
      -0x1.99999a5f8a3p-4, 0x1.c71c70c7415a6p-4, -0x1.fffffff870291p-4, 0x1.2492492612d32p-3,
      -0x1.555555556050cp-3, 0x1.999999999789ap-3, -0x1.fffffffffff6ap-3, 0x1.555555555555cp-2,
      -0x1p-1,
    },
    sin = {
      0x1.5e06d0f114c1bp-33, -0x1.ae60035686b51p-26, 0x1.71de3795c5d54p-19, -0x1.a01a019e8c893p-13,
      0x1.1111111110c38p-7, -0x1.5555555555555p-3,
    },
    cos = {
      -0x1.8ff9651b52833p-37, 0x1.1eea824696232p-29, -0x1.27e4f8efabd42p-22, 0x1.a01a019dfab21p-16,
      -0x1.6c16c16c15f05p-10, 0x1.5555555555552p-5, -0x1p-1,
    },
    sin_pi = {
      0x1.8f8d070c38947p-21, -0x1.6f04b22f4ceeap-16, 0x1.e8f020c9c7e5bp-12, -0x1.e307419cd9ba5p-8,
      0x1.5078346aa719fp-4, -0x1.32d2cce5e6546p-1, 0x1.466bc67759fcap+1, -0x1.4abbce625be39p+2,
      0x1.921fb54442d18p+1,
    },
    cos_pi = {
      0x1.167c22aeef94p-18, -0x1.b695b5d772851p-14, 0x1.f9d2561c35bd5p-10, -0x1.a6d1efd023277p-6,
      0x1.e1f506815e272p-3, -0x1.55d3c7e3c0266p+0, 0x1.03c1f081b59a7p+2, -0x1.3bd3cc9be45dcp+2,
      0x1p+0,
    },
    erfinv_middle = {
      -0x1.d23ce54fe8826p-72, 0x1.40f70662f0f66p-68, 0x1.a395f71528325p-67, -0x1.c90dbe2fa63f7p-62,
      0x1.c1b2944fd00bcp-60, 0x1.d75c1a8160c42p-57, -0x1.6614b05139d1p-53, 0x1.3d61ea28c25d3p-52,
      0x1.c418709bb4735p-48, -0x1.dcd5c62bc6dbfp-45, 0x1.d9fae5e2893bfp-48, 0x1.7bda3cca7d48ap-39,
      -0x1.30dfd0396fd0ap-36, -0x1.146c6b9d70a6dp-35, 0x1.3155b6f7cb2a5p-30, -0x1.77b39fa42ee04p-28,
      -0x1.96f826f2f9b7bp-26, 0x1.e32b0d41319f6p-22, -0x1.d539c9f3f0c21p-20, -0x1.aab13d1bf4e68p-17,
      0x1.9912c04a260a7p-13, -0x1.b6666b152bad7p-11, -0x1.780def1d3ee4ap-8, 0x1.eedbebdce73e7p-3,
      0x1.9fa072ed72dbbp+0,
    },
    erfinv_tail = {
      -0x1.15afc6e3b7d39p-26, 0x1.7429f4edc332ep-32, 0x1.1f7d20ed6fce3p-23, -0x1.2254d9ed95545p-22,
      -0x1.033c444b33311p-25, 0x1.92058840ae054p-20, -0x1.0b5ef5765e29ep-18, 0x1.88c5acd93f77ep-19,
      0x1.a23ce1b7b218p-17, -0x1.8cf1409bded48p-15, 0x1.1e6ade37f8cb2p-14, 0x1.932daf78422cep-16,
      -0x1.7448bde26da66p-12, 0x1.f3cc54e606b71p-11, -0x1.ba9240d39d276p-10, 0x1.468eeca8240e3p-9,
      -0x1.ebadabba15d95p-9, 0x1.5ffcfe5b6d69cp-8, 0x1.0158a6d641d56p+0, 0x1.8abcc380d5a48p+1,
    },
    erfinv_far_tail = {
      0x1.7e417f1c8bfe2p-35, -0x1.8682e45d961f9p-36, -0x1.e44beccfcda28p-32, 0x1.98e9c17715bfcp-30,
      -0x1.dc4cfc986456p-29, 0x1.06d1993cc862ap-27, -0x1.062f0f96dbc0ap-26, 0x1.f442714cdae3dp-26,
      -0x1.2222e7eed85dep-24, 0x1.ebd07d1d7dc04p-23, -0x1.0a908a93c0d57p-20, 0x1.2fbd193116c93p-18,
      -0x1.4a348f827f2c9p-16, 0x1.3ebf4ed4136a9p-14, -0x1.c2f36aa2e932bp-13, -0x1.22ea5df141af5p-13,
      0x1.02a30d1fba10fp+0, 0x1.3664ddd1ad7fbp+2,
    },
    lgamma_1 = {
      -0x1.e46f4b9b97b94p-12, 0x1.c03b8c4f2cf3dp-9, -0x1.83130a398f239p-7, 0x1.a34ed0a8256f1p-6,
      -0x1.46c64854176cap-5, 0x1.95b99dfeefeeap-5, -0x1.ba43c20eb7445p-5, 0x1.cd1a798d63113p-5,
      -0x1.e2a17aed0ebb2p-5, 0x1.ff8808f49cc3bp-5, -0x1.10f9b9d7a9373p-4, 0x1.24965cb0367aep-4,
      -0x1.3b1f33b02fd6bp-4, 0x1.556b16baa66afp-4, -0x1.748c28143715ep-4, 0x1.9a01e05ea38d3p-4,
      -0x1.c8067088bf9a4p-4, 0x1.010b36b85099fp-3, -0x1.2703a1dce09efp-3, 0x1.5b40cb0ff471cp-3,
      -0x1.a8b9c17aa6c1fp-3, 0x1.151322ac7d928p-2, -0x1.9a4d55beab2bdp-2, 0x1.a51a6625307d3p-1,
      -0x1.2788cfc6fb619p-1,
    },
    lgamma_2 = {
      0x1.3c1cb627b2b55p-22, -0x1.381f9c81e24a4p-21, 0x1.e4f61a7fbd59ep-21, -0x1.08f3a50ceeacap-19,
      0x1.26bf71989bc21p-18, -0x1.3d4dea6ab3aadp-17, 0x1.57ff691cbd46cp-16, -0x1.78d8e91186e2cp-15,
      0x1.a1281cd862ac2p-14, -0x1.d3fd6b14c42b3p-13, 0x1.0b36ae9863dc7p-11, -0x1.38ac5bfba010ep-10,
      0x1.7add6eaff3597p-9, -0x1.e404fc21dc4b6p-8, 0x1.51322ac7d7089p-6, -0x1.13e001a557546p-4,
      0x1.4a34cc4a60fa8p-2, 0x1.b0ee6072093cep-2,
    },
    stirling = {
      -0x1.a8c8941efb1cdp-10, 0x1.b6581f3581416p-11, -0x1.380ca2c02a402p-11, 0x1.a019fa667b0a5p-11,
      -0x1.6c16c16b64ff6p-9, 0x1.555555555555p-4,
    },
    exp2 = {
      0x1.e06adabf8c525p-36, 0x1.ec5e56ad9f8adp-32, 0x1.e4bbddab1337ap-28, 0x1.b5233df07783fp-24,
      0x1.62c02718e349dp-20, 0x1.ffcbfd44305dcp-17, 0x1.430912f7595cp-13, 0x1.5d87fe7875289p-10,
      0x1.3b2ab6fba5199p-7, 0x1.c6b08d704a1d1p-5, 0x1.ebfbdff82c58ep-3, 0x1.62e42fefa39efp-1,
    },
    atanh = {
      0x1.daadec4a7d538p-4, 0x1.e018dcebe6964p-4, 0x1.111552884ae83p-3, 0x1.3b13a9cc425ccp-3,
      0x1.745d173cce0f7p-3, 0x1.c71c71c74cab7p-3, 0x1.24924924922fdp-2, 0x1.999999999999ap-2,
    },
    erf = {
      0x1.296e609a1cbd9p-34, -0x1.4675d488fef9fp-30, 0x1.fc77ba102e001p-27, -0x1.5f9810fc0cc3fp-23,
      0x1.b9ee92f3c52p-20, -0x1.f4d3335ad34d6p-17, 0x1.f9a335368c5f6p-14, -0x1.c02db49afb8cbp-11,
      0x1.565bcd1298e84p-8, -0x1.b82ce312abefep-6, 0x1.ce2f21a04362dp-4, -0x1.812746b0379fdp-2,
      0x1.06eba8214db69p-3,
    },
    erfc = {
      -0x1.52ef24932639cp-27, -0x1.8f021d5613249p-27, 0x1.be2cb5b89a4f5p-24, 0x1.1809836442b97p-24,
      -0x1.b8654cf7efc9fp-21, 0x1.4426b16d92ec7p-22, 0x1.7efe75ef6bd06p-18, -0x1.78b20dc28d171p-17,
      -0x1.9955e69ccbcc8p-16, 0x1.3be13ad8fff21p-13, -0x1.a1df3bb43ae57p-13, -0x1.8d4aa86d4aa96p-11,
      0x1.49c6729d91fa8p-8, -0x1.09623873f2561p-6, 0x1.3079edf647642p-5, -0x1.0fb06dfeac4d8p-4,
      0x1.7fee004e139c9p-4, -0x1.9ddb23c3e40f2p-4, 0x1.16ecefcfa532fp-4, 0x1.f7f5df66fc8c6p-7,
      -0x1.1df1ad154a28ep-3, 0x1.3ba5916e9fd7fp+0,
    },
    quantile_far_tail = {
      -0x1.c02c7c0aa59d8p-45, 0x1.4c48b979385p-45, 0x1.2675587f13fe2p-40, -0x1.6a7bfa851857fp-39,
      -0x1.0a404987cc181p-43, -0x1.feeaa00600b03p-44, 0x1.76f442efb0db7p-36, -0x1.7c6cdc3778e01p-35,
      0x1.113fea88a2fcfp-34, -0x1.4ae64c596803p-32, 0x1.e3f367b317dabp-30, -0x1.549cc15dc90cep-27,
      0x1.dc3692654a8a2p-25, -0x1.4291dc6797ff8p-22, 0x1.9efff344aa591p-20, -0x1.eb944ef7cfe6p-18,
      0x1.edd9f116dbcb4p-16, -0x1.1e2abc3ae6497p-14, -0x1.c49da067cb871p-12, 0x1.02845a26656fcp+0,
      0x1.66e100ad2b2e5p+2,
    },
  },
}
