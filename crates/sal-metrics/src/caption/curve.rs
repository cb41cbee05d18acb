//! The ROUGE that random text gets at each length.
//!
//! The values were measured by the organisers of the SciCap challenge (Hsu, Huang et al., Crowd-AI-Lab).

use super::Rouge;

/// Mean length, ROUGE-1, ROUGE-2 and ROUGE-L.
const POINTS: [[f64; 4]; 24] = [
    [3.9826927517, 0.0682902912, 0.0144407758, 0.0638302511],
    [5.9549255862, 0.0978827539, 0.0249529835, 0.0885365378],
    [7.9076051135, 0.1224228823, 0.0347267516, 0.1080729605],
    [9.81988077, 0.1420500099, 0.0427076786, 0.1226784665],
    [11.6670102227, 0.15667295, 0.0485375859, 0.13304084],
    [13.4282499633, 0.1688965384, 0.0535693814, 0.1412546317],
    [15.0784735196, 0.1782539613, 0.0572324993, 0.1473504772],
    [16.6026847751, 0.1855030362, 0.0602716788, 0.1517939352],
    [18.0075526354, 0.1913154379, 0.0628290212, 0.1552496947],
    [19.2746489221, 0.1960990131, 0.0649507089, 0.1581296506],
    [20.4229391885, 0.1993243852, 0.0661721408, 0.1597121746],
    [21.4450618191, 0.2024686698, 0.0678942278, 0.1616429679],
    [22.3082453452, 0.204501986, 0.0688855871, 0.162688815],
    [23.1111106446, 0.2062906734, 0.0697352193, 0.163630746],
    [28.2587921661, 0.2123504881, 0.0736741358, 0.1666532163],
    [55.718749344, 0.2515012516, 0.0946583707, 0.1846472648],
    [81.5821532778, 0.2560368626, 0.1034647258, 0.1836643033],
    [105.2805852348, 0.2501756483, 0.1066520132, 0.1785305626],
    [126.637654023, 0.2424150409, 0.1083127966, 0.1737320905],
    [145.7091626608, 0.2348272003, 0.1088493736, 0.1693876728],
    [162.4257730011, 0.2280278165, 0.1086376524, 0.1657265038],
    [177.1731711413, 0.2224555269, 0.1083631105, 0.162906589],
    [190.1122798547, 0.2179352276, 0.1080597696, 0.1606680241],
    [201.4505573165, 0.2142724833, 0.1077033711, 0.1588698335],
];

/// The SciCap challenge's curve: the ROUGE of random captions that average `length` tokens.
///
/// It is linear between its points and beyond them, so it is not positive at every length. For ROUGE-2 it is
/// positive from 1.28 tokens to about 3,600.
pub fn random_baseline(length: f64) -> Rouge {
    let upper = POINTS.partition_point(|point| point[0] < length).clamp(1, POINTS.len() - 1);
    let (from, to) = (POINTS[upper - 1], POINTS[upper]);
    let along = (length - from[0]) / (to[0] - from[0]);
    let [rouge1, rouge2, rouge_l] =
        [1, 2, 3].map(|column| from[column] + along * (to[column] - from[column]));
    Rouge { rouge1, rouge2, rouge_l }
}

/// `score / baseline`, where that has a meaning.
pub(super) fn normalize(score: f64, baseline: f64) -> Option<f64> {
    (baseline > 0.0).then(|| score / baseline)
}
